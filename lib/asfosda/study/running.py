"""`asfosda study`: every arm for every network and seed, and then the report."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from asfosda.store.settings import validated
from asfosda.study import results
from asfosda.study.methods import Arm
from asfosda.study.options import StudyOptions
from asfosda.study.plan import make_plan
from asfosda.study.report import write_report
from asfosda.study.trial import Trial


def run_study(
    source_dataset: str | Path, target_dataset: str | Path, out: str | Path, **options: Any
) -> list[dict[str, Any]]:
    """Run what is not in `out` yet, write the report on all that is, and return a row for each run asked for.

    `options` are the fields of `StudyOptions`.
    """
    chosen = validated(StudyOptions, options)
    plan = make_plan(Path(source_dataset).absolute(), Path(target_dataset).absolute(), Path(out).resolve(), chosen)
    results.load_all(plan)
    trials = [Trial(plan, network, seed) for network in plan.networks for seed in chosen.seed_numbers]
    runs = {results.file_of(plan.out, t.network, t.seed, arm): (t, arm) for arm in plan.arms for t in trials}
    todo = [run for file, run in runs.items() if not file.exists()]
    if chosen.jobs == 1 or len(todo) < 2:
        for run in todo:
            _run(run)
    else:
        threads, context = max(1, torch.get_num_threads() // chosen.jobs), multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(chosen.jobs, context, _start_worker, (threads,)) as workers:
            list(workers.map(_run, todo))
    write_report(plan, results.load_all(plan))
    return [results.load(file).row() for file in runs]


def _start_worker(threads: int) -> None:
    torch.set_num_threads(threads)


def _run(run: tuple[Trial, Arm]) -> None:
    trial, arm = run
    print(f"{arm.method} with {arm.labels} labels, {trial.network}, seed {trial.seed}", file=sys.stderr, flush=True)
    trial.run(arm)
