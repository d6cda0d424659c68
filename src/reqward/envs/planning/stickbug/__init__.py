"""`reqward/Stickbug-v0`: a robot with six arms pollinates a row of plants."""

from reqward.envs.planning.stickbug.world import StickbugEnv

__all__ = ["StickbugEnv"]
