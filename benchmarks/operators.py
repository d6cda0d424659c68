"""Times `prove`, `verify` and their audits on one controller with each activation.

    python benchmarks/operators.py [WIDTH]

The controller has two hidden layers, and is fitted to a linear law for a double integrator.
"""

from __future__ import annotations

import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

import reqward

TASK = """
horizon: 30
plant: {state: [x, v], action: [u], next: {x: x + 0.1 * v, v: v + 0.1 * u}}
specs: [ensure abs(x) <= 0.8, conquer abs(x) <= 0.3]
prove: {start: {x: [-0.5, 0.5], v: [-0.5, 0.5]}, forever: false}
"""
PROPERTY = """
(declare-const X_0 Real) (declare-const X_1 Real) (declare-const Y_0 Real)
(assert (<= -1 X_0 1)) (assert (<= -1 X_1 1)) (assert (>= Y_0 {limit:f}))
"""
HIDDEN: dict[str, Callable[[int], nn.Module]] = {
    "ReLU": lambda _: nn.ReLU(),
    "tanh": lambda _: nn.Tanh(),
    "ELU": lambda _: nn.ELU(),
    "GELU": lambda _: nn.GELU(),
    "SiLU": lambda _: nn.SiLU(),
    "Mish": lambda _: nn.Mish(),
    "LayerNorm, ReLU": lambda width: nn.Sequential(nn.LayerNorm(width), nn.ReLU()),
}


def fitted(hidden: Callable[[int], nn.Module], width: int) -> nn.Module:
    torch.manual_seed(0)
    layers = nn.Linear(2, width), hidden(width), nn.Linear(width, width), hidden(width)
    net = nn.Sequential(*layers, nn.Linear(width, 1))
    optimiser = torch.optim.Adam(net.parameters(), 0.1 / width)
    for _ in range(300):
        x = 2 * torch.rand(128, 2) - 1
        optimiser.zero_grad()
        (net(x)[:, 0] + 2 * x.sum(1)).square().mean().backward()
        optimiser.step()
    return net.eval()


def timed(decide: Callable[..., Any], *files: Path, certificate: Path) -> list[str]:
    started = time.process_time()
    verdict = decide(*files, timeout=60, certificate=certificate).verdict
    middle = time.process_time()
    audit = verdict == "proven" and reqward.audit_certificate(certificate).valid
    return [
        f"{middle - started:.2f}" + f" ({verdict})" * (verdict != "proven"),
        f"{time.process_time() - middle:.2f}" if audit else "none",
    ]


def main(width: int) -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    print("| CPU seconds | `prove` | its audit | `verify` | its audit |\n|---|---|---|---|---|")
    for name, hidden in HIDDEN.items():
        with tempfile.TemporaryDirectory() as scratch:
            net, (onnx, task, prop, first, second) = (
                fitted(hidden, width),
                (Path(scratch, x) for x in ("n.onnx", "t.yaml", "p.vnnlib", "1.json", "2.json")),
            )
            torch.onnx.export(net, torch.zeros(1, 2), onnx, opset_version=17, dynamo=False)
            task.write_text(TASK)
            prop.write_text(PROPERTY.format(limit=net(-torch.ones(2)).item() + 0.05))
            cells = timed(reqward.prove_policy, task, onnx, certificate=first)
            cells += timed(reqward.verify_network, onnx, prop, certificate=second)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 64)
