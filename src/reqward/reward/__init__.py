"""Rewards as pure functions of scores. They take floats, arrays, or expression trees."""
