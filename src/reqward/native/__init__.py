"""Builds and loads compiled code.

`memory`, `load` and `threads` run it. The other modules import numba, and only compile it.
"""
