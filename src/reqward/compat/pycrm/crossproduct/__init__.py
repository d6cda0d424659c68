"""PyCRM's product environment."""

from reqward.compat.pycrm.crossproduct.crossproduct import CrossProduct

__all__ = ["CrossProduct"]
