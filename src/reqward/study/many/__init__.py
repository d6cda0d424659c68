"""Many runs: tasks x methods x seeds, and the statistics that compare them."""
