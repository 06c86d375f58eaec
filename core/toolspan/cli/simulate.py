"""`toolspan simulate`."""

import asyncio
import contextlib
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from toolspan.cli.comparison import Comparison
from toolspan.cli.playback import play
from toolspan.cli.project import Project
from toolspan.cli.scenario import read_scenario
from toolspan.cli.terminal import errors, line, plain, print_json
from toolspan.config import FILE_NAME
from toolspan.types.errors import ConfigError

SUFFIXES = (".yaml", ".yml")


def run(paths: Sequence[Path], names: Sequence[str], as_json: bool) -> bool:
    files = [each.absolute() for each in paths if each.suffix.lower() in SUFFIXES]
    project = Project(
        _project_path([each for each in paths if each.absolute() not in files], files)
    )
    folder = project.folder / "conversations"
    files = files or sorted(each for each in folder.glob("*") if each.suffix.lower() in SUFFIXES)
    if not files:
        raise ConfigError(
            f"There are no .yaml files in {folder}. `toolspan chat --save` writes one."
        )
    scenarios = [read_scenario(each) for each in files]
    if not as_json:
        line(plain("The model is scripted. The SDKs, tools, state and handoffs are real.", "dim"))

    comparisons = []
    for scenario in scenarios:
        runs = {}
        with contextlib.redirect_stdout(sys.stderr):  # What tools print is not the report.
            for backend in project.backends(project.load_app(), names):
                with errors.status(plain(f"Playing {scenario.path.name} on {backend.name}")):
                    runs[backend.name] = asyncio.run(play(scenario, project.load_app(), backend))
        comparisons.append(Comparison(scenario, runs))
        if not as_json:
            comparisons[-1].show()

    passed = sum(each.passed for each in comparisons)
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
        print_json(
            {"model": "scripted", "passed": passed == len(reports), "conversations": reports}
        )
    else:
        verdict = f"{passed} of {len(comparisons)} conversations passed."
        line(plain(verdict, "bold green" if passed == len(comparisons) else "bold red"))
    return passed == len(comparisons)


def _project_path(given: list[Path], files: list[Path]) -> Path | None:
    """The project that was named, or else the nearest one above the first file."""
    if len(given) > 1:
        raise ConfigError("Name one project, and any number of .yaml files.")
    above = [each for each in (files[0].parents if files else ()) if (each / FILE_NAME).is_file()]
    return next(iter(given + above), None)
