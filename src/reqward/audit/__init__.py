"""Rechecks certificates. This is the one deliberate second implementation of the bounds.

It shares the readers of networks, tasks and properties with the prover, and none of its
arithmetic. It is written to be read, not to be fast.
"""
