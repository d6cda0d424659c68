"""irl-gym's geometry."""
