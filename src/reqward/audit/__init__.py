"""Rechecks certificates. This is the one deliberate second implementation of the bounds.

It shares the readers of networks, tasks and properties with the prover, and none of its
arithmetic. From a certificate it takes only hints: where to cut, multipliers, and an invariant set.

`certificate` is the entry. A property of the network goes to `query`, and from there to `crown`
or `multipliers`. A closed loop goes to `loop`, `episode` and `step`, which compute with the affine
arithmetic of `forms`.

Throughout, NaN in a bound means that nothing is known, and fails every test that would accept it.
A constant that is called tuned decides how tight or quick the bounds are, and never their truth.
"""
