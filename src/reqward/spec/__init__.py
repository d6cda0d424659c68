"""Readers for what users write."""
