"""Stickbug's base, arms and orchard, each run by the environment's own rules."""
