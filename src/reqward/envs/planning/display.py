"""Where pictures go: a window, numbered PNG files, and a GIF for each episode."""

from __future__ import annotations

import itertools
import time
from pathlib import Path

from PIL.Image import Image

from reqward import files

FPS = 5


class Display:
    """Files are numbered from 0, past any that exist already."""

    def __init__(self) -> None:
        self._open, self._due = False, 0.0
        self._numbers: dict[Path, int] = {}
        self._film: list[Image] = []

    def show(self, picture: Image) -> None:
        import pygame  # only a window needs it

        pygame.display.init()
        window = pygame.display.get_surface()
        if window is None or window.get_size() != picture.size:
            window = pygame.display.set_mode(picture.size)
        time.sleep(max(0.0, self._due - time.monotonic()))
        window.blit(pygame.image.frombytes(picture.tobytes(), picture.size, "RGB"), (0, 0))
        pygame.event.pump()
        pygame.display.flip()
        self._open, self._due = True, time.monotonic() + 1 / FPS

    def save(self, picture: Image, folder: Path) -> None:
        with files.atomic(self._unused(folder / "img.png")) as stream:
            picture.save(stream, "PNG")

    def film(self, picture: Image) -> None:
        self._film.append(picture.quantize())

    def finish(self, folder: Path) -> None:
        """Write what has been filmed, if anything."""
        if self._film:
            (first, *rest), self._film = self._film, []
            with files.atomic(self._unused(folder / "episode.gif")) as stream:
                first.save(
                    stream, "GIF", save_all=True, append_images=rest, duration=1000 // FPS, loop=0
                )

    def close(self) -> None:
        if self._open:
            import pygame

            pygame.display.quit()
            self._open = False

    def _unused(self, name: Path) -> Path:
        for number in itertools.count(self._numbers.get(name, 0)):
            if not (path := name.with_stem(f"{name.stem}{number}")).exists():
                break
        self._numbers[name] = number
        return path
