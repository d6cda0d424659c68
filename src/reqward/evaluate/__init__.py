"""Rolls out, replays and checks a task on its environment."""
