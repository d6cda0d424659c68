"""Runs a policy that Reqward trained on ROS topics, under its guard."""
