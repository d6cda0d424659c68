"""Shows pictures in a matplotlib figure, for scripts that run until the user closes it."""

from __future__ import annotations

from PIL.Image import Image

from reqward.envs.planning.display import Display


class FigureDisplay(Display):
    """Takes over from a display, with what that has filmed so far, and closes its window."""

    def __init__(self, former: Display) -> None:
        from matplotlib import pyplot  # only a figure needs it

        former.close()
        vars(self).update(vars(former))
        self._figure = pyplot.figure()
        self._axes = self._figure.add_axes((0, 0, 1, 1))
        self._axes.set_axis_off()
        self.number = pyplot.get_fignums()[-1]  # a new figure has the highest

    def show(self, picture: Image) -> None:
        """As in irl-gym, the script's own `pyplot.pause` or `pyplot.show` puts it on the screen."""
        for earlier in list(self._axes.images):
            earlier.remove()
        self._axes.imshow(picture)

    def close(self) -> None:
        from matplotlib import pyplot

        pyplot.close(self._figure)
