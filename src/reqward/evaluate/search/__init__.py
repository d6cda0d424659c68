"""The search for a failing episode where there is no plant."""
