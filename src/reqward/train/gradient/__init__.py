"""Learning by gradients through the plant's equations and the prover's bounds. It needs no torch.

Start at `learner`. Unless a source is given, the constants here are tuned heuristics. None bears on
soundness: a policy counts as proven only on the prover's word.
"""
