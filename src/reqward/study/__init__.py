"""One run from end to end, and its stages one by one."""
