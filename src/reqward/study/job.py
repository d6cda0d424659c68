"""What a worker does for a study: check a method on a task, or train and evaluate one run."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from reqward import files
from reqward.check.opening import try_environment
from reqward.check.proof import Prover
from reqward.errors import InputError
from reqward.evaluate.evaluation import Evaluation
from reqward.evaluate.rollout import Rollouts, evaluation_seeds
from reqward.evidence.certificate import digest
from reqward.evidence.run_folder import RunFolder, RunIdentity
from reqward.policy.file import Policy
from reqward.progress import silent
from reqward.study.folder import StudyRun
from reqward.study.plan import Experiment, TaskVariant
from reqward.task.load import parse_task
from reqward.task.task import Task
from reqward.train.loop import Trainer
from reqward.wrappers.factory import completed, task_env

PackedFolder = dict[str, bytes]  # a folder's files, by their path within it


@dataclass(frozen=True)
class Job:
    """A run to finish."""

    run: StudyRun
    folder: (
        Path | PackedFolder
    )  # the run's folder or, for a worker that cannot reach it, its content


def check(experiment: Experiment) -> None:
    """Raise what training or the final evaluation would raise at its start."""
    with TemporaryDirectory(prefix="reqward-") as scratch:
        _write_properties(experiment, Path(scratch))
        variants = {
            variant.text: variant for variant in (experiment.training, experiment.evaluation)
        }
        tasks = [_task(experiment, variant, Path(scratch)) for variant in variants.values()]
        spaces = []
        for task in tasks:
            try_environment(task)
            with task_env(task) as env:
                spaces.append((env.observation_space.shape, env.action_space))
        if spaces[0] != spaces[-1]:
            raise InputError(
                "the evaluation's observations or actions are not those of training: "
                f"{spaces[-1]}, against {spaces[0]}."
            )
        Trainer(Prover(tasks[0]), 0, experiment.steps, silent).learner.close()


def work(job: Job) -> PackedFolder:
    """Train and evaluate a run. If that was in a copy, return the files that have changed."""
    if isinstance(job.folder, Path):
        _finish(job.run, RunFolder(job.folder))
        return {}
    with TemporaryDirectory(prefix="reqward-") as scratch:
        unpack(job.folder, Path(scratch))
        _finish(job.run, RunFolder(scratch))
        return {n: new for n, new in pack(Path(scratch)).items() if new != job.folder.get(n)}


def pack(folder: Path) -> PackedFolder:
    """Read a folder, without its lock and partial files."""
    found = (path for path in folder.rglob("*") if path.is_file() and path.name[0] != ".")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def unpack(content: PackedFolder, folder: Path) -> None:
    """Write in the order of a run's stages, so that an interruption leaves a run that resumes."""
    stages = {"run.json": -1, "training.json": 1}
    for name in sorted(content, key=lambda name: stages.get(name, 0)):
        files.write(folder / name, content[name])


def _write_properties(experiment: Experiment, folder: Path) -> None:
    for name, text in experiment.files.items():
        files.write(folder / name, text)


def _task(experiment: Experiment, variant: TaskVariant, folder: Path) -> Task:
    return completed(parse_task(variant.text, f"{experiment.task}.yaml", folder))


def _finish(run: StudyRun, folder: RunFolder) -> None:
    with folder.locked():
        if not folder.record("training").exists() or not folder.policy.exists():
            _train(run, folder)
        task = _task(run.experiment, run.experiment.evaluation, folder.path)
        seeds = evaluation_seeds(run.seed, run.experiment.episodes)
        with Rollouts(task) as rollouts:
            episodes = rollouts.run(Policy(folder.policy.read_bytes()), seeds)
        run.write_evaluation(folder, Evaluation.of(task, episodes).to_json())


def _train(run: StudyRun, folder: RunFolder) -> None:
    experiment = run.experiment
    properties = [digest(text) for text in experiment.files.values()]
    identity = RunIdentity(experiment.task, digest(experiment.training.text), run.seed, properties)
    record = asdict(identity) | {
        "steps": experiment.steps,
        "definition": experiment.training.definition,
    }
    # First of all, since a folder that has other files but no run.json is not taken for a run.
    folder.write("run", record | {"copy_sha256": identity.task_sha256})
    _write_properties(experiment, folder.path)
    task = _task(experiment, experiment.training, folder.path)
    folder.write("run", record | {"copy_sha256": digest(task.text)})
    files.write(folder.task, task.text)
    resumed = folder.checkpoint.exists()
    policy, _, training = Trainer(Prover(task), run.seed, experiment.steps, silent).train(folder)
    files.write(folder.policy, policy.content)
    folder.write("training", training | {"resumed": resumed})
