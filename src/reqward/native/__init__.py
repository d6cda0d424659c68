"""Builds and loads compiled code.

`memory`, `load` and `threads` run it, and `worker` spreads Python's own work. The other modules
import numba, and only compile it.
"""
