"""Fits a plant's uncertain constants and its noise to logs."""
