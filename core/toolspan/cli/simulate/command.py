"""`toolspan simulate`."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from toolspan.backends.backend import Backend
from toolspan.cli.conversation_files import find_files
from toolspan.cli.project import Project
from toolspan.cli.scenario import Scenario, read_scenario
from toolspan.cli.simulate.comparison import Comparison
from toolspan.cli.simulate.playback import Playback, play
from toolspan.cli.terminal import errors, line, plain, print_json, reporting


@reporting()
def run(paths: Sequence[Path], names: Sequence[str], as_json: bool) -> bool:
    project, files = find_files(paths)
    scenarios = [read_scenario(each) for each in files]
    if not as_json:
        line(plain("The model is scripted. The SDKs, tools, state and handoffs are real.", "dim"))

    comparisons = []
    for scenario in scenarios:
        runs: dict[str, Playback] = {}
        for backend in project.backends(project.load_app(), names):
            with errors.status(plain(f"Playing {scenario.path.name} on {backend.name}")):
                runs |= _runs_on(backend, scenario, project)
        comparisons.append(_compared(scenario, runs, project))
        if not as_json:
            comparisons[-1].show()

    passed = sum(each.passed for each in comparisons)
    skipped = sum(each.skipped for each in comparisons)
    is_well = 0 < passed == len(comparisons) - skipped
    if as_json:
        reports = [
            {
                "file": str(each.scenario.path),
                "passed": each.passed,
                "differences": each.differences,
                "backends": {name: asdict(run) for name, run in each.runs.items()},
            }
            for each in comparisons
        ]
        print_json({"model": "scripted", "passed": is_well, "conversations": reports})
    else:
        verdict = f"{passed} of {len(comparisons)} conversations passed."
        if skipped:
            verdict += f" {skipped} could not be played on any of these backends."
        line(plain(verdict, "bold green" if is_well else "bold red"))
    return is_well


def _compared(scenario: Scenario, runs: dict[str, Playback], project: Project) -> Comparison:
    """If the runs differ, repeat the first, to tell which prompts vary even on one backend."""
    comparison = Comparison(scenario, runs)
    if not comparison.differences:
        return comparison
    app, first = project.load_app(), next(name for name, run in runs.items() if not run.skipped)
    (backend,) = project.backends(app, [first])
    return Comparison(scenario, runs, asyncio.run(play(scenario, app, backend)))


def _runs_on(backend: Backend, scenario: Scenario, project: Project) -> dict[str, Playback]:
    """The backend's run, and the run of each of its variants that comes out otherwise."""
    usual = asyncio.run(play(scenario, project.load_app(), backend))
    runs = {backend.name: usual}
    if usual.skipped:
        return runs
    _, adapter, _ = project.load_app().prepare(backend, text_chat=True)
    for name, settings in adapter.variants().items():
        other = asyncio.run(play(scenario, project.load_app(), backend, settings))
        pair = _compared(scenario, {backend.name: usual, name: other}, project)
        if pair.differences or other.failures != usual.failures:
            runs[f"{backend.name} ({name})"] = other
    return runs
