"""VNN-LIB 1.0 and 2.0. The assertions describe a violation, so "unsat" means proven."""
