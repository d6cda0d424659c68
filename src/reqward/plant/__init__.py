"""The model of the world: one set of equations, to simulate and to enclose."""
