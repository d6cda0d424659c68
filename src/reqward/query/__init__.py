"""Reads DRLP and VNN-LIB, and lowers their queries."""
