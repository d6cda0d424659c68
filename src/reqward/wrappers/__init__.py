"""Gymnasium glue."""
