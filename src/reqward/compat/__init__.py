"""Other tools' own interfaces, as thin adapters. Their users change only their import lines."""
