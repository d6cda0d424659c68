"""What Reqward concludes and stores: verdicts, certificates and run folders."""
