"""Affine forms: sets of numbers that remember how they depend on each other, and their gradient.

All but `layout` and `tables` is compiled, into the kernel of `loop`.
"""
