"""Random small loops with delays, memory, references and disturbances, against a simulation that
shares no code with the product. A limit that one of its runs passes is never proven."""

import json
import os
from dataclasses import dataclass

import numpy as np
import pytest
from support import policy, task

from reqward import prove_policy
from reqward.audit.common import RejectedError
from reqward.audit.loop import check_loop
from reqward.verify.loop.attack import Attack

LOOPS = int(os.environ.get("RANDOM_LOOPS", "4"))
RUNS, SLICES, PERIOD = 3000, 20, 0.25  # a gust may change at each slice of a period


@dataclass
class Loop:
    a: np.ndarray
    gains: np.ndarray
    ode: bool
    delay: int
    holds: int
    gust: float
    stack: int
    horizon: int
    forever: bool

    @staticmethod
    def drawn(rng):
        a, stack = rng.uniform(-1, 1, 4).round(2), int(rng.integers(1, 3))
        gains = np.tile([-0.6, -0.4, 0.5, 0.2], stack) / stack + rng.normal(0, 0.1, 4 * stack)
        return Loop(
            a,
            gains.astype(np.float32).astype(float),
            ode=bool(rng.integers(2)),
            delay=int(rng.integers(3)),
            holds=int(rng.choice([1, 3, 12])),
            gust=float(rng.choice([0.05, 0.4])),
            stack=stack,
            horizon=int(rng.integers(3, 9)),
            forever=rng.random() < 0.3,
        )

    def rates(self, x, v, u, w):
        a = self.a
        return v - x + a[0] * w, -2 * v + a[1] * np.sin(x) + u + w * (a[2] + a[3] * x)

    def task(self, spec):
        a = self.a
        rates = {
            "x": f"v - x + {a[0]} * w",
            "v": f"-2 * v + {a[1]} * sin(x) + u + w * ({a[2]} + {a[3]} * x)",
        }
        moves = {n: f"{n} + {PERIOD} * ({rate})" for n, rate in rates.items()}
        plant = {
            "state": {"x": [-2, 2], "v": [-2, 2]},
            "action": {"u": [-1, 1]},
            "period": PERIOD,
            "delay": self.delay,
            "disturbance": {"w": self.gust},
            "reference": {"r": {"range": [-0.5, 0.5], "holds": self.holds * PERIOD}},
            **({"ode": rates} if self.ode else {"next": moves}),
        }
        return task(
            json.dumps(
                {
                    "horizon": self.horizon,
                    "stack": self.stack,
                    "memory": {"z": "0.7 * z + 0.3 * (r - x)"},
                    "plant": plant,
                    "specs": [spec],
                    "prove": {"start": {"x": [-0.1, 0.1], "v": [0, 0.1]}, "forever": self.forever},
                }
            )
        )

    def simulated(self, rng):
        """Return x and r as (step, run). Each run keeps its choices for a random while."""
        keep = rng.random(RUNS) ** 0.25

        def extreme(before=None):
            new = rng.choice([-1.0, 1.0], RUNS)
            return new if before is None else np.where(rng.random(RUNS) < keep, before, new)

        x, v, r, w = 0.1 * extreme(), 0.05 + 0.05 * extreme(), 0.5 * extreme(), extreme()
        z, wait = np.zeros((2, RUNS))
        line, frames, xs, rs = [0 * z] * self.delay, [], [x], [r]
        for _ in range(self.horizon * (8 if self.forever else 1)):
            frames = [*(frames or [[x, v, r, z]] * self.stack)[1:], [x, v, r, z]]
            line.append(np.tanh(self.gains @ np.concatenate(frames)))
            u, z = line.pop(0), 0.7 * z + 0.3 * (r - x)
            for _ in range(SLICES if self.ode else 1):
                w = extreme(w)
                x, v = self.advanced(np.array([x, v]), u, self.gust * w)
            new = np.where(wait > 0, r, 0.5 * extreme(2 * r))
            r, wait = new, np.where(new != r, self.holds - 1, wait - 1)
            xs.append(x), rs.append(r)
        return np.array(xs), np.array(rs)

    def advanced(self, state, u, w):
        def rate(at):
            return np.array(self.rates(*at, u, w))

        if not self.ode:
            return state + PERIOD * rate(state)
        h = PERIOD / SLICES
        k2 = rate(state + h / 2 * (k1 := rate(state)))
        k4 = rate(state + h * (k3 := rate(state + h / 2 * k2)))
        return state + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def measures(xs, rs, horizon):
    """Return specs with a limit `?`, each with the value that it must be above."""
    return {
        "ensure x <= ?": xs.max(),
        "conquer x - r <= ?": (xs - rs)[horizon:].max(),
        "ensure x <= ? within 0.5 whenever r > 0": np.where(
            rs[:-2] > 0, np.minimum.reduce([xs[:-2], xs[1:-1], xs[2:]]), -np.inf
        ).max(),
        "ensure duration(x > ?) < 0.25": np.minimum(xs[:-1], xs[1:]).max(),
    }


@pytest.mark.parametrize("seed", range(LOOPS))
def test_a_proof_never_contradicts_a_run(seed, monkeypatch):
    loop = Loop.drawn(rng := np.random.default_rng(seed))
    spec, reached = [*measures(*loop.simulated(rng), loop.horizon).items()][seed % 4]
    network = policy(([loop.gains], [0], "tanh"))
    loose, passed = (loop.task(spec.replace("?", f"{reached + x:.6f}")) for x in (0.5, -1e-4))
    proof = prove_policy(loose, network, timeout=1 if loop.forever else 10)
    assert proof.verdict == "proven" or (loop.forever and proof.verdict == "unknown"), proof.reason
    if proof.certificate:
        check_loop(loose, network.network, record := {"version": 3, **proof.certificate})
        with pytest.raises(RejectedError, match="bounds do not"):
            check_loop(passed, network.network, record)
    monkeypatch.setattr(Attack, "collect", lambda *args, **kwargs: None)
    assert prove_policy(passed, network, timeout=0.3).verdict != "proven"
