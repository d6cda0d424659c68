"""The parts of irl-gym's environments that can be used alone."""
