"""Records sample episodes, and pictures of one, for the report."""

from __future__ import annotations

import base64
import io
import os
import warnings
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reqward.evaluate.evaluation import Evaluation
from reqward.evaluate.rollout import Rollouts, evaluation_seeds
from reqward.files import JsonObject
from reqward.native.threads import cores
from reqward.policy.file import Policy
from reqward.task.task import Task
from reqward.wrappers.factory import base_env, runs_on_plant, task_env

EPISODES = 100  # of the final evaluation
SAMPLES = 8  # of those, which are stored state by state
POINTS = 1000  # about the most states of a sample
FRAMES = 64  # about the most pictures
_PICTURE_SIZE, _PICTURE_QUALITY = (480, 360), 70


def record(task: Task, policy: Policy, seed: int) -> JsonObject:
    """Return the final evaluation, with the first few episodes state by state."""
    with Rollouts(task) as rollouts:
        seeds = rollouts.affordable(evaluation_seeds(seed, EPISODES))
        episodes = rollouts.run_spread(policy, seeds, record=SAMPLES)
    longest = max(len(episode.values) for episode in episodes)
    samples = []
    for episode in episodes[:SAMPLES]:
        last = len(episode.values) - 1
        steps = sorted({*range(0, last, -(-longest // POINTS)), last})
        values = np.nan_to_num(np.array(episode.values)[steps]).T.tolist()
        samples.append(
            {
                "steps": steps,
                "variables": dict(zip(rollouts.monitors[0].names, values, strict=True)),
                "truths": [episode.truths[step] for step in steps],
            }
        )
    return {
        "eval": Evaluation.of(task, episodes).to_json(),
        "samples": samples,
        **({"plan": episodes[0].plan} if rollouts.world else {}),
    }


def pictures(task: Task, policy: Policy, seed: int, length: int) -> dict[int, str]:
    """Return pictures of the first recorded episode, which has `length` states.

    They are WebP in base64, by step. There are none if the environment cannot render.
    """
    with closing(base_env(task)) as plain:
        if runs_on_plant(task) or "rgb_array" not in plain.metadata.get("render_modes", ()):
            return {}
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    frames, stride = dict[int, Future[str]](), -(-length // FRAMES)

    def take() -> None:
        if (step := int(rollouts.monitors[0].time)) % stride == 0 or step == length - 1:
            frames[step] = encoders.submit(_encoded, np.array(env.render()))

    try:
        env = task_env(task, base=base_env(task, render_mode="rgb_array"))
        with Rollouts(task, [env]) as rollouts, ThreadPoolExecutor(cores()) as encoders:
            rollouts.run(policy, evaluation_seeds(seed, EPISODES)[:1], on_state=take)
        return {step: frame.result() for step, frame in frames.items()}
    except Exception as error:  # a renderer may lack a display or a library; the run is fine
        warnings.warn(f"the report's replay has no pictures: {error}", stacklevel=1)
        return {}


def _encoded(pixels: NDArray[np.uint8]) -> str:
    image, packed = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail(_PICTURE_SIZE, Image.Resampling.BILINEAR)
    image.save(packed, "WEBP", quality=_PICTURE_QUALITY, method=0)
    return base64.b64encode(packed.getvalue()).decode()
