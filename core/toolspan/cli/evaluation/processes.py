"""Each run has a process of its own, so that none sees another's globals or stalls its loop."""

import asyncio
import multiprocessing
import os
import sys
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

from toolspan.cli.evaluation.records import RunRecord, TurnRecord
from toolspan.cli.evaluation.run import model_under_test, play_once
from toolspan.cli.project import Project
from toolspan.cli.scenario import Scenario


class Job(NamedTuple):
    """One run. Its process finds the project by the folder and environment that it inherits."""

    scenario: Scenario
    backend: str
    model: str
    ignored: Sequence[str]


def play_all(jobs: Sequence[Job], concurrency: int) -> Generator[tuple[int, RunRecord], None, None]:
    """Each job's index and record, as it finishes. Once this is closed, no more are started."""
    threads = ThreadPoolExecutor(concurrency)
    try:
        futures = {threads.submit(_in_new_process, job): index for index, job in enumerate(jobs)}
        for future in as_completed(futures):
            yield futures[future], future.result()
    finally:
        threads.shutdown(cancel_futures=True)


def _in_new_process(job: Job) -> RunRecord:
    # One pool for all would lose every run when one process dies.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(_play, job).result()
        except BrokenProcessPool:
            return RunRecord([TurnRecord("failed", "the app's process died, in some turn")])


def _play(job: Job) -> RunRecord:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Standard output is kept for the report.
    project = Project(None)
    app = project.load_app()
    (backend,) = project.backends(app, [job.backend])
    model = model_under_test(app, backend, job.model)
    return asyncio.run(play_once(job.scenario, app, backend, model, job.ignored))
