"""Decides whether any input of a network meets a formula."""
