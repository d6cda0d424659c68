"""Proves a task's requirements on the closed loop of a network and a plant.

`prove` is the entry. `attack` searches for a counterexample, and `split` does branch and bound on
the start set with the zonotopes of `reach`. `forever` and `jumps` extend a proof to all time by an
invariant set, and `unknown` explains a failure to decide.

The constants that tune these searches decide what is tried and for how long. They have no bearing
on soundness.
"""
