"""A policy on a robot: the guard around it, and the logs of what happened."""
