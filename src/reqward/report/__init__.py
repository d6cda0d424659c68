"""The HTML pages of runs and studies, and every plot."""
