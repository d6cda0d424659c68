"""Reward machines with counters: their tables, and what follows from those alone."""
