"""Reads and scores logs."""
