"""DRLP, Reinfier's property language. It looks like Python, and is parsed but never executed."""
