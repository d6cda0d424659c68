"""The expressions and closed loops on which both the prover's and the audit's bounds are tested."""

import json

import numpy as np
from scipy.integrate import solve_ivp
from support import random_policy, task

from reqward.evidence.pieces import BRANCHING, LEAF, SECOND_ORDER
from reqward.expr.numeric import ARRAY_RULES, FLOATS
from reqward.expr.parse import parse
from reqward.expr.program import Program
from reqward.expr.resolve import Scope
from reqward.expr.tree import REDUCERS
from reqward.verify.loop.attack import Attack

SET_KINDS = (LEAF, SECOND_ORDER, BRANCHING)
SCOPE = Scope({"c": 2.0}, inputs={"obs": "obs"}, has_past=True)


def compiled(text, backend):
    tree = SCOPE.quantity(parse(text.replace("X", "obs[0]").replace("Y", "obs[1]")))
    return Program(("obs",), {}, (tree,)).function(backend)


FORMULAS = {
    "add": "X + Y + 0.1", "sub": "X - Y", "mul": "X * Y * 3 + X * X", "div": "X / Y + X / 3",
    "mod": "X % 1.5 + X % Y", "pow": "X**2 + X**3 + Y**-2 + abs(X)**0.7 + 2**Y + Y**-1",
    "neg": "-X", "atan2": "atan2(Y, X)", "min": "min(X, Y, 0.3)", "max": "max(X, Y, 0.3)",
    "clip": "clip(X, -0.3, 0.4) + clip(X, Y, 1)", "where": "X if Y > 0 else -X",
    "and": "X > 0 and Y > 0", "or": "X > 0 or Y > 0", "not": "not X > Y",
    "lt": "X < Y", "le": "X <= 0.2", "gt": "X > Y", "ge": "0.2 >= Y", "eq": "floor(X) == 0",
    "ne": "sign(X) != 1",
}  # fmt: skip
FORMULAS = {op: FORMULAS.get(op, f"{op}(X)") for op in ARRAY_RULES if op not in REDUCERS}


def ode_case(op):
    """Return a plant that uses the operation, and boxes of (x, y, u): narrow and wide ones, some
    across its kinks and jumps. Both states rise, so that no run slides along a jump."""
    formula = FORMULAS[op].replace("X", "x").replace("Y", "y")
    plant = task(f"""
        plant:
          state: [x, y]
          action: [u]
          period: 0.25
          let: {{term: "{formula}"}}
          ode: {{x: 1.2 + 0.4 * tanh(term) - 0.2 * x + 0.1 * u * y, y: 0.5 + 0.1 * sin(term + u)}}
        specs: [ensure x < 9]
        prove: {{start: {{x: 0, y: 0}}}}
    """).plant
    rng = np.random.default_rng(0)
    centres = np.vstack(
        [
            rng.uniform(0.25, 0.5, (4, 3)),
            rng.uniform(-0.4, 0.1, (3, 3)),
            [[-1, -0.05, 0], [0.9, 0.6, 0]],
        ]
    )
    radii = 10 ** rng.uniform(-4, -1, (len(centres), 1))
    return plant, np.stack([centres - radii, centres + radii], axis=2)


def solved(plant, true, action, tolerance=1e-13):
    """Return an ode's run over one period, as a function of time."""
    rates = plant.program(*plant.dynamics).function(FLOATS)
    constants = [0.0] * len(plant.uncertain)
    return solve_ivp(
        lambda _, x: [*rates(x, action)[0], *constants], (0, plant.period), true,
        method="DOP853", rtol=tolerance, atol=tolerance / 10, dense_output=True,
    ).sol  # fmt: skip


TERMS = [
    "sin({a})", "{a} * {b}", "tanh({a} + u)", "clip(u, -0.5, 0.5)", "abs({a})", "max({a}, {b})",
    "({a} if {b} > 0 else u)", "{a}**2", "m * u", "cos({a}) / (2 + {b}**2)", "({a} + 1) % 2 - 1",
    "sign({a})", "floor(3 * {a})", "atan2({a}, -1 - {b}**2)",
]  # fmt: skip


def random_loop(seed, ode=False):
    rng = np.random.default_rng(seed)
    names = [f"s{i}" for i in range(rng.integers(1, 5))]

    def term():
        return rng.choice(TERMS).format(a=rng.choice(names), b=rng.choice(names))

    discrete, stack = seed % 5 == 0, 1 + (seed % 4 == 0)
    choices = [-0.2, 0.3, 0, -0.1][: 2 + seed // 5 % 3]
    plant = {
        "state": names,
        "action": ["u"],
        "uncertain": {"m": [0.9, 1.1]},
        "observe": [*names, f"sin({names[0]})"],
        "next": {
            n: f"0.8 * {n} + 0.15 * {rng.choice(names)} + 0.1 * ({term()}) - 0.1 * u" for n in names
        },
        "noise": {names[0]: [-0.001, 0.002]} if seed % 2 else {},
        "sensor_noise": [[-0.01, 0.01]] * (len(names) + 1) if seed % 3 == 0 else None,
        "choices": {"u": choices} if discrete else {},
    }
    if ode:
        plant |= {"period": 0.5, "ode": {n: f"{x} - {n}" for n, x in plant.pop("next").items()}}
    ends = rng.normal(size=(len(names), 1)) * 0.5 + 10 ** rng.uniform(-3, -0.5) * np.array([-1, 1])
    document = {
        "horizon": 5 if ode else 40, "stack": stack, "plant": plant, "specs": ["ensure s0 < 1e9"],
        "variables": {n: n for n in names} | {"change": "s0 - prev(s0)", "push": "u"},
        "prove": {"start": dict(zip(names, ends.tolist(), strict=True))},
    }  # fmt: skip
    sizes = [(len(names) + 1) * stack, 8, 6, len(choices) if discrete else 1]
    activation = rng.choice(["relu", "tanh", "sigmoid", "leaky", "clip"])
    return task(json.dumps(document)), random_policy(rng, sizes, activation)


def simulated(loop_task, net):
    """Return (step, variable, episode) of runs from extreme starts, under extreme noise."""
    attack = Attack(loop_task, net, np.inf)
    batch = attack.simulation.episodes(attack.weights, attack.sampler.extremes(384), history=True)
    batch.run()
    return batch.history[:, attack.simulation.variables]
