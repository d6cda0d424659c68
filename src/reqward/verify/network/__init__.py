"""Decides properties of a network alone. `properties` is the way in, and `solve` decides one query.

The words used here:

- A neuron has the pre-activation z = w . h + b and the value f(z). It is unstable on a box if f is
  not linear on the range of z there: a ReLU that may be on or off, or any smooth function.
- Its relaxation is two lines that enclose f on that range.
- An atom is one inequality a . [inputs, outputs] <= b, and a clause is a conjunction of atoms. A
  violation is an input that meets any clause, so a proof refutes them all.
- A box, or any table of bounds, has the shape (2, n): the lower ends, then the upper.
- A rounding margin is what a bound gives up to cover the rounding of float64.
"""
