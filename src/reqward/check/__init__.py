"""Diagnoses a task, drafts one, and ties its plant and its proof to its environment."""
