"""What the Box2D worlds share: the solver's settings, and cheaper contact listeners."""

from __future__ import annotations

from operator import is_
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from Box2D import b2World

VELOCITY_ITERATIONS, POSITION_ITERATIONS = 180, 60  # for each step, as in Gymnasium


def ignore_impulses(world: b2World) -> None:
    """Replace the listener's PreSolve and PostSolve by a built-in that has no effect.

    Box2D calls both for each contact in each step. Gymnasium's listeners inherit versions that do
    nothing, but call back into C++ to do so, which is slower.
    """
    listener = world.contactListener
    listener.PreSolve = listener.PostSolve = is_
