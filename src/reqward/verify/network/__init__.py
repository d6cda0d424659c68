"""Decides properties of a network alone."""
