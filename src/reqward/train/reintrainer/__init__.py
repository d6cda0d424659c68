"""Reintrainer (Yang, Zheng and Chen): penalties for violations, and counterexample feedback.

Equation numbers are those of their paper, "Reinfier and Reintrainer".
"""
