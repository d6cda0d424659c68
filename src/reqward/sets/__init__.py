"""Affine arithmetic on zonotopes, and its gradient. `layout` defines the records and the words.

All but `layout` and `tables` is compiled, into the kernel of `loop`. Every operation encloses the
real-number result, rounding included.
"""
