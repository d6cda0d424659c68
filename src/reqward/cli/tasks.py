"""The commands that work on a task file."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from click import argument, command, option

import reqward
from reqward import files
from reqward.cli import describe
from reqward.cli.options import CERTIFICATE, JSON, OVERWRITE, SECONDS, network
from reqward.cli.output import STATUS, finish, working, write_stdout
from reqward.errors import InputError, did_you_mean
from reqward.files import JsonObject, check_free

TASK = argument("task")
POLICY = option(
    "--policy", type=Path, required=True, help="An ONNX file or a Stable-Baselines3 zip."
)
SEED = option("--seed", default=0, help="The random seed.")
ENV = option("--env", metavar="ID", help="A Gymnasium id, in place of the task's.")
_EPISODES = 100  # of `eval`, by default
_REACHED = {True: STATUS["proven"], False: STATUS["falsified"], None: STATUS["unknown"]}


def _training_options(function: Callable[..., None]) -> Callable[..., None]:
    out = option("--out", metavar="DIR", type=Path, help="The run folder; by default under runs/.")
    steps = option("--steps", type=int, help="The training budget, in place of the task's.")
    for decorate in (JSON, OVERWRITE, ENV, steps, SEED, out, TASK):
        function = decorate(function)
    return function


def _training_notes(result: JsonObject) -> Iterator[str]:
    if violations := result.get("violations"):
        yield "Violations during training:"
        yield from (f"  {count:>9,}  {name}" for name, count in violations.items())
    if (repaired := result.get("repair")) and repaired["kept"]:
        yield f"The policy of step {repaired['step']:,} was repaired."
    if masking := result.get("masking"):
        yield from describe.masking(masking)


@command
@_training_options
def run(task: str, as_json: bool, **options: Any) -> None:
    """Check, train, prove, evaluate and report.

    TASK is a task file, or the name of a bundled example. An unfinished run resumes.
    """
    with working() as progress:

        def announce(proof: JsonObject) -> None:
            lines = [proof["verdict"]] if as_json else describe.proof(proof)
            progress.print_early(lines, to_stderr=as_json)

        result = reqward.run_task(task, progress=progress, on_verdict=announce, **options)
    lines = [*_training_notes(result), *describe.evaluation(result["eval"])]
    if not result["proof"] and result["note"]:
        lines.append(f"The specs were measured, not proven: {result['note']}.")
    lines.append(f"Report: {Path(result['out'], 'report.html')}")
    finish(result, lines, as_json, STATUS[result["verdict"]])


@command
@_training_options
def train(task: str, as_json: bool, **options: Any) -> None:
    """Train a policy, and write it as policy.onnx in a run folder."""
    with working() as progress:
        result = reqward.train_task(task, progress=progress, **options)
    lines = [*_training_notes(result), *describe.evaluation(result["eval"])]
    finish(result, [*lines, f"Policy: {result['policy']}"], as_json)


@command
@TASK
@ENV
@JSON
def check(task: str, env: str | None, as_json: bool) -> None:
    """Validate a task, diagnose its reward, and compare its plant with its environment."""
    with working(bar=False):
        result = reqward.check_task(task, env=env)
    if not result.ok:
        lines = ["The plant does not match the environment, so nothing can be proven:"]
    elif result.trainable:
        lines = [f"{task} is valid."]
    else:
        lines = [f'{task} can score a policy or a log, but "run" and "train" will refuse it.']
    if result.ok and result.transitions:
        lines.append(
            f"Its plant matches its environment on {result.transitions} sampled transitions."
        )
    lines += [f"  {mismatch}" for mismatch in result.mismatches]
    lines += [f"Warning: {finding}" for finding in result.warnings]
    lines += [f"Note: {note.removesuffix('.')}." for note in result.notes]
    finish(result.to_json(), lines, as_json, 0 if result.ok else 1)


@command("eval")
@TASK
@POLICY
@network("policy")
@option("--episodes", type=int, help="How many to run; by default 100, or enough for --rate.")
@option("--rate", type=float, help="Exit with 0 only if S+T is at least this, with 95% confidence.")
@SEED
@ENV
@JSON
def eval_(
    task: str, policy: Path, episodes: int | None, rate: float | None, as_json: bool, **options: Any
) -> None:
    """Measure a policy on sampled episodes, and bound its rate of success."""
    from reqward.evidence.confidence import episodes_needed  # numpy is slow to import

    if episodes is None:
        episodes = _EPISODES if rate is None else max(_EPISODES, episodes_needed(rate))
    with working(bar=False) as progress:
        result = reqward.evaluate_policy(
            task, policy, episodes=episodes, rate=rate, progress=progress, **options
        ).to_json()
    lines = [*describe.evaluation(result), *describe.sample(result)]
    finish(result, lines, as_json, _REACHED[result.get("reached", True)])


@command
@TASK
@POLICY
@network("policy")
@option("--seed", type=int, required=True, help="The episode's seed, from eval or prove.")
@option("--set", "set_", metavar="NAME=VALUE", multiple=True, help="Set a randomised parameter.")
@ENV
@JSON
def replay(
    task: str, policy: Path, seed: int, set_: tuple[str, ...], env: str | None, as_json: bool
) -> None:
    """Run one episode again, and say what fails in it."""
    parameters = dict(map(_parameter, set_))
    with working(bar=False):
        result = reqward.replay_episode(
            task, policy, seed, parameters=parameters, env=env
        ).to_json()
    finish(result, describe.replay(result), as_json, STATUS["falsified"] if result["broken"] else 0)


def _parameter(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    with suppress(ValueError):
        if name:
            return name.strip(), float(value)
    raise InputError(f'--set takes NAME=NUMBER, not "{text}".')


@command
@TASK
@POLICY
@network("policy")
@option("--timeout", type=SECONDS, help="Seconds, in place of the task's.")
@CERTIFICATE
@option("--plot", metavar="FILE", type=Path, help="Draw the proven, falsified and open starts.")
@option(
    "--episodes",
    type=int,
    help="With no plant, the most to search; by default 3,000, or as many as fit in --timeout.",
)
@SEED
@ENV
@OVERWRITE
@JSON
def prove(task: str, policy: Path, overwrite: bool, as_json: bool, **options: Any) -> None:
    """Prove a task's requirements from every start, or find a run that fails.

    With no plant, search the environment's seeds and randomised parameters for a failing episode.
    """
    check_free(options["certificate"], overwrite)
    check_free(options["plot"], overwrite)
    with working(bar=False) as progress:
        result = reqward.prove_policy(task, policy, progress=progress, **options).to_json()
    finish(result, describe.proof(result), as_json, STATUS[result["verdict"]])


@command
@TASK
@POLICY
@network("policy")
@option(
    "--out", metavar="FILE", type=Path, help="By default NAME-repaired.onnx, beside the policy."
)
@option("--timeout", type=SECONDS, help="Seconds for the whole search, in place of the task's.")
@SEED
@CERTIFICATE
@OVERWRITE
@JSON
def repair(task: str, policy: Path, as_json: bool, **options: Any) -> None:
    """Change a policy's weights, as little as it takes, until the task is proven."""
    with working() as progress:
        result = reqward.repair_policy(task, policy, progress=progress, **options)
    lines = [*describe.evaluation(result["eval"]), *describe.proof(result["proof"])]
    if not result["out"]:
        lines.append(f"{result['rounds']} round(s) of repair did not prove it; nothing is written.")
    elif result["rounds"]:
        lines.append(f"Before the repair, its own return was {result['before']['env_return']:.6g}.")
        lines.append(f"Repaired policy: {result['out']}")
    else:
        lines.append(f"It needed no repair, and is written unchanged: {result['out']}")
    finish(result, lines, as_json, STATUS[result["verdict"]])


@command
@argument("folder", metavar="DIR", type=Path)
@JSON
def report(folder: Path, as_json: bool) -> None:
    """Write report.html from a run folder."""
    path = reqward.write_report(folder)
    finish({"report": str(path)}, [f"Report: {path}"], as_json)


@command
@argument("name", required=False)
@JSON
def examples(name: str | None, as_json: bool) -> None:
    """List the bundled tasks, or print one, a study, or a property or rule file that one names."""
    from reqward.study.plan import bundled_studies
    from reqward.symbolic.worlds import bundled_worlds
    from reqward.task.load import example_properties
    from reqward.task.load import examples as bundled

    texts = bundled()
    studies = {key: path.read_text("utf-8") for key, path in bundled_studies().items()}
    if name is None:
        about = {key: reqward.load_task(key).description for key in texts}
        lines = [*(f"{key:19}{text}" for key, text in about.items()), ""]
        lines.append(f"Studies: {', '.join(studies)}")
        finish({"examples": about, "studies": list(studies)}, lines, as_json)
    others = [*example_properties().values(), *bundled_worlds().values()]
    texts |= studies
    texts |= {path.name: path.read_text("utf-8") for path in others}
    if name not in texts:
        raise InputError(f'there is no example "{name}".', did_you_mean(name, texts, "Examples"))
    finish({"name": name, "text": texts[name]}, texts[name].splitlines(), as_json)


@command
@option("--env", metavar="ID", required=True, help="A Gymnasium id, or module:Id.")
@option("--out", metavar="FILE", type=Path, help="Write it here, not to stdout.")
@OVERWRITE
@JSON
def init(env: str, out: Path | None, overwrite: bool, as_json: bool) -> None:
    """Draft a task for an environment, with ranges from random episodes."""
    check_free(out, overwrite)
    with working() as progress:
        text = reqward.draft_task(env, progress=progress)
    if out:
        files.write(out, text)
    finish(
        {"text": text},
        [f"Wrote {out}. Now write its specs."] if out else text.splitlines(),
        as_json,
    )


@command
def schema() -> None:
    """Print the JSON Schema of a task file, for editors."""
    from reqward.task.schema import TaskFile

    write_stdout(json.dumps(TaskFile.model_json_schema(), indent=1))


COMMANDS = (run, check, train, eval_, replay, prove, repair, report, examples, init, schema)
