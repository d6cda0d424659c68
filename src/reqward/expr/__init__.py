"""One whitelisted expression tree, evaluated on floats, arrays and sets."""
