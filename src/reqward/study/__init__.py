"""Many runs, and their workers."""
