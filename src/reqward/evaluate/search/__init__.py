"""Falsification with no plant: Bayesian optimisation over an environment's seeds and parameters.

A seed has no geometry of its own, so `pool` describes each by a vector: its random `draws`, or its
first observation. A Gaussian process (`surrogate`) learns one of the `objectives` from those, and
`guide` picks the next episodes. `falsify` plays them, and replays a failure before it reports it.

All constants here are tuned heuristics. They affect only how soon a failure is found.
"""
