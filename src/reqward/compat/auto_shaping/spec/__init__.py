"""What a reward is specified by."""
