"""Worlds whose tasks come in stages. They pay nothing themselves: a machine does."""
