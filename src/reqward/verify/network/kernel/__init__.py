"""The hot loops, compiled by numba. They work on raw memory that `Workspace` lays out.

Only `layout` and `native` are imported to run them; numba is loaded just to compile them.
"""
