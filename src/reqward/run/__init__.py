"""One run, in a folder that lets it resume."""
