"""Learning through the plant's equations, and for the proof. It needs no torch."""
