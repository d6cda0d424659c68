"""Writes a run's controller as C."""
