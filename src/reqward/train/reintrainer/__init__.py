"""Reintrainer: prices violations, and feeds counterexamples back."""
