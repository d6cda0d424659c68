"""Proofs and counterexamples. Pure numerics: no Gymnasium, no torch, no printing."""
