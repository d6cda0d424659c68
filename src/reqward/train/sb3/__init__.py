"""Learning by Stable-Baselines3."""
