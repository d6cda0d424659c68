"""auto-shaping's helpers, in modules named as its own."""

from reqward.compat.auto_shaping.utils.utils import monitor_stl_episode

__all__ = ["monitor_stl_episode"]
