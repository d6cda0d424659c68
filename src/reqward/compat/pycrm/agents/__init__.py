"""PyCRM's learners."""
