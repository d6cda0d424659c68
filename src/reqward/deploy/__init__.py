"""Runs a policy on the real system, under a guard."""
