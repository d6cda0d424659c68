"""Cheaper contact listeners for Gymnasium's Box2D worlds."""

from __future__ import annotations

from operator import is_
from typing import Any


def ignore_impulses(world: Any) -> None:
    """Box2D calls the listener before and after it solves each contact. Gymnasium's listeners
    inherit both methods, which go back into C++ to do nothing. A built-in does that sooner."""
    listener = world.contactListener
    listener.PreSolve = listener.PostSolve = is_
