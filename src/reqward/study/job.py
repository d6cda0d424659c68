"""What a worker does for a study: check a method on a task, or train and evaluate one run."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from reqward import files
from reqward.check.opening import try_environment
from reqward.check.proof import Prover
from reqward.errors import InputError
from reqward.evaluate.evaluation import Evaluation
from reqward.evaluate.rollout import Rollouts, evaluation_seeds
from reqward.evidence.certificate import digest
from reqward.evidence.run_folder import RunFolder
from reqward.policy.file import Policy
from reqward.progress import silent
from reqward.study.folder import Run
from reqward.study.plan import Cell, Variant
from reqward.task.load import parse_task
from reqward.task.task import Task
from reqward.train.loop import Trainer
from reqward.wrappers.factory import completed, task_env

Packed = dict[str, bytes]  # a folder's files, by their place in it


@dataclass(frozen=True)
class Job:
    run: Run
    folder: Path | Packed  # the run's folder or, for a worker that cannot reach it, its content


def check(cell: Cell) -> None:
    """Raise what training or the final evaluation would raise at its start."""
    with TemporaryDirectory(prefix="reqward-") as scratch:
        unpack({name: text.encode() for name, text in cell.files.items()}, Path(scratch))
        variants = {variant.text: variant for variant in (cell.training, cell.evaluation)}
        tasks, spaces = [_task(cell, variant, Path(scratch)) for variant in variants.values()], []
        for task in tasks:
            try_environment(task)
            with task_env(task) as env:
                spaces.append((env.observation_space.shape, env.action_space))
        if spaces[0] != spaces[-1]:
            raise InputError(
                "the evaluation's observations or actions are not those of training: "
                f"{spaces[-1]}, against {spaces[0]}."
            )
        Trainer(Prover(tasks[0]), 0, cell.steps, silent).learner.close()


def work(job: Job) -> Packed:
    """Finish a run. Return the files that its real folder lacks."""
    if isinstance(job.folder, Path):
        _finish(job.run, RunFolder(job.folder))
        return {}
    with TemporaryDirectory(prefix="reqward-") as scratch:
        unpack(job.folder, Path(scratch))
        _finish(job.run, RunFolder(scratch))
        return {n: new for n, new in pack(Path(scratch)).items() if new != job.folder.get(n)}


def pack(folder: Path) -> Packed:
    found = (path for path in folder.rglob("*") if path.is_file() and path.name[0] != ".")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def unpack(content: Packed, folder: Path) -> None:
    """Write in the order of a run's stages, so that an interruption leaves a run that resumes."""
    stages = {"run.json": -1, "training.json": 1}
    for name in sorted(content, key=lambda name: stages.get(name, 0)):
        files.write(folder / name, content[name])


def _task(cell: Cell, variant: Variant, folder: Path) -> Task:
    return completed(parse_task(variant.text, f"{cell.task}.yaml", folder))


def _finish(run: Run, folder: RunFolder) -> None:
    with folder.locked():
        if not folder.record("training").exists() or not folder.policy.exists():
            _train(run, folder)
        task = _task(run.cell, run.cell.evaluation, folder.path)
        seeds = evaluation_seeds(run.seed, run.cell.episodes)
        with Rollouts(task) as rollouts:
            episodes = rollouts.run(Policy(folder.policy.read_bytes()), seeds)
        run.keep_evaluation(folder, Evaluation.of(task, episodes).to_json())


def _train(run: Run, folder: RunFolder) -> None:
    cell = run.cell
    identity = {"name": cell.task, "task_sha256": digest(cell.training.text), "seed": run.seed}
    identity["property_sha256"] = [digest(text) for text in cell.files.values()]
    identity |= {"steps": cell.steps, "definition": cell.training.definition}
    folder.write("run", identity | {"copy_sha256": identity["task_sha256"]})
    unpack({name: text.encode() for name, text in cell.files.items()}, folder.path)
    task = _task(cell, cell.training, folder.path)
    folder.write("run", identity | {"copy_sha256": digest(task.text)})
    files.write(folder.task, task.text)
    resumed = folder.checkpoint.exists()
    policy, _, training = Trainer(Prover(task), run.seed, cell.steps, silent).train(folder)
    files.write(folder.policy, policy.content)
    folder.write("training", training | {"resumed": resumed})
