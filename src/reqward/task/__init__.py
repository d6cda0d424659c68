"""Reads task files."""
