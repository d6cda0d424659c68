"""Builds and loads compiled code.

A kernel is Python that numba compiles once to an object file. `load`, `memory` and `threads` run
kernels without importing numba, and `worker` runs Python in a forked process. The other modules
import numba, and are needed only to compile.
"""
