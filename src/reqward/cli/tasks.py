"""The commands that work on a task file."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import reqward
from reqward import files
from reqward.cli import describe
from reqward.cli.output import STATUS, Json, Overwrite, check_free, finish, working
from reqward.errors import InputError, did_you_mean

TaskName = Annotated[
    str, Argument(metavar="TASK", help="A task file, or a bundled example's name.")
]
PolicyPath = Annotated[Path, Option(help="An ONNX file, or a Stable-Baselines3 zip.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The run folder; by default under runs/.")]
Seed = Annotated[int, Option(help="The random seed.")]
Steps = Annotated[int | None, Option(help="The training budget, in place of the task's.")]
Env = Annotated[str | None, Option(metavar="ID", help="A Gymnasium id, in place of the task's.")]


def run(
    task: TaskName,
    out: Out = None,
    seed: Seed = 0,
    steps: Steps = None,
    env: Env = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Check, train, evaluate, prove and report. Resumes an unfinished run."""
    with working() as progress:
        result = reqward.run_task(
            task, out=out, seed=seed, steps=steps, env=env, overwrite=overwrite, progress=progress
        )
    lines = [*describe.evaluation(result["eval"])]
    if result["proof"]:
        lines += describe.proof(result["proof"])
    if result["note"]:
        lines.append(f"The specs were measured, not proven: {result['note']}.")
    lines.append(f"Report: {Path(result['out'], 'report.html')}")
    finish(result, lines, as_json, STATUS[result["verdict"]])


def train(
    task: TaskName,
    out: Out = None,
    seed: Seed = 0,
    steps: Steps = None,
    env: Env = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train a policy, and write it as policy.onnx in a run folder."""
    with working() as progress:
        result = reqward.train_task(
            task, out=out, seed=seed, steps=steps, env=env, overwrite=overwrite, progress=progress
        )
    finish(result, [*describe.evaluation(result["eval"]), f"Policy: {result['policy']}"], as_json)


def check(task: TaskName, env: Env = None, as_json: Json = False) -> None:
    """Validate a task, and compare its plant with its environment."""
    with working(bar=False):
        result = reqward.check_task(task, env=env)
    lines = (
        [f"{task} is valid."]
        if result.ok
        else ["The plant does not match the environment, so nothing can be proven:"]
    )
    if result.ok and result.transitions:
        lines.append(
            f"Its plant matches its environment on {result.transitions} sampled transitions."
        )
    lines += [f"  {mismatch}" for mismatch in result.mismatches]
    lines += [f"Note: {note.removesuffix('.')}." for note in result.notes]
    finish(result.to_json(), lines, as_json, 0 if result.ok else 1)


def eval_(
    task: TaskName,
    policy: PolicyPath,
    episodes: Annotated[int, Option(help="How many episodes to run.")] = 100,
    seed: Seed = 0,
    env: Env = None,
    as_json: Json = False,
) -> None:
    """Measure a policy on sampled episodes."""
    with working(bar=False):
        result = reqward.evaluate_policy(
            task, policy, episodes=episodes, seed=seed, env=env
        ).to_json()
    finish(result, describe.evaluation(result), as_json)


def prove(
    task: TaskName,
    policy: PolicyPath,
    timeout: Annotated[
        float | None, Option(min=0.001, help="Seconds, in place of the task's.")
    ] = None,
    certificate: Annotated[
        Path | None, Option(help="Write the proof here, if there is one.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Prove a task's requirements from every start, or find a run that fails."""
    check_free(certificate, overwrite)
    with working(bar=False):
        result = reqward.prove_policy(
            task, policy, timeout=timeout, certificate=certificate
        ).to_json()
    finish(result, describe.proof(result), as_json, STATUS[result["verdict"]])


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")], as_json: Json = False
) -> None:
    """Write report.html from a run folder."""
    path = reqward.write_report(folder)
    finish({"report": str(path)}, [f"Report: {path}"], as_json)


def examples(
    name: Annotated[str | None, Argument(help="The one to print.")] = None, as_json: Json = False
) -> None:
    """List the bundled tasks, or print one."""
    from reqward.spec.load import examples as bundled

    texts = bundled()
    if name is None:
        about = {key: reqward.load_task(key).description for key in texts}
        finish({"examples": about}, (f"{key:12}{text}" for key, text in about.items()), as_json)
    if name not in texts:
        raise InputError(f'there is no example "{name}".', did_you_mean(name, texts, "Examples"))
    finish({"name": name, "text": texts[name]}, texts[name].splitlines(), as_json)


def init(
    env: Annotated[str, Option(metavar="ID", help="A Gymnasium id, or module:Id.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write it here, not to stdout.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Draft a task for an environment, with ranges from random episodes."""
    check_free(out, overwrite)
    with working(bar=False):
        text = reqward.draft_task(env)
    if out:
        files.write(out, text)
    finish(
        {"text": text},
        [f"Wrote {out}. Now write its specs."] if out else text.splitlines(),
        as_json,
    )


def schema() -> None:
    """Print the JSON Schema of a task file, for editors."""
    from reqward.spec.schema import TaskFile

    print(json.dumps(TaskFile.model_json_schema(), indent=1))


COMMANDS = (run, check, train, eval_, prove, report, examples, init, schema)
