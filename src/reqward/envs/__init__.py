"""Environments. Importing `reqward` registers their ids."""
