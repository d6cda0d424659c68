"""Rewards as pure functions of scores. They take floats, or arrays with an entry per member."""
