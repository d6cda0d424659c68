"""PyCRM's labelling functions."""

from reqward.compat.pycrm.label.function import LabellingFunction

__all__ = ["LabellingFunction"]
