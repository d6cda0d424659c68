"""Rolls out, replays and searches a task's episodes, and puts questions to its network."""
