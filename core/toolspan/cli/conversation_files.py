"""From a command's paths to a project and its conversation files."""

from collections.abc import Sequence
from pathlib import Path

from toolspan.cli.project import Project
from toolspan.cli.scenario import Scenario
from toolspan.config import FILE_NAME
from toolspan.runtime.plan import Plan
from toolspan.types.errors import ConfigError, suggest

_SUFFIXES = (".yaml", ".yml")


def find_files(paths: Sequence[Path]) -> tuple[Project, list[Path]]:
    """The project and its conversation files.

    By default the project is the nearest one above the first file, and the files are all those
    in its conversations/ folder.
    """
    named = [each for each in paths if each.suffix.lower() in _SUFFIXES or _files_in(each)]
    files = [file.absolute() for each in named for file in _files_in(each) or [each]]
    if len(projects := [each for each in paths if each not in named]) > 1:
        raise ConfigError(
            "Name one project, and any number of conversation files or their folders."
        )
    projects += [e for file in files[:1] for e in file.parents if (e / FILE_NAME).is_file()]
    project = Project(next(iter(projects), None))
    folder = project.folder / "conversations"
    if not (files := files or _files_in(folder)):
        raise ConfigError(
            f"There are no .yaml files in {folder}. `toolspan chat --save` writes one."
        )
    return project, list(dict.fromkeys(files))


def _files_in(folder: Path) -> list[Path]:
    """The conversation files in and under a folder that is not a project itself."""
    found = [] if (folder / FILE_NAME).is_file() else sorted(folder.rglob("*"))
    return [each for each in found if each.suffix.lower() in _SUFFIXES]


def check_names(scenario: Scenario, plan: Plan) -> None:
    """Refuse a file that names a tool or agent that the app does not declare."""
    known = {"tool": {tool.name for tool in plan.tools}, "agent": set(plan.agents)}
    for kind, name, line in scenario.names:
        if name not in known[kind]:
            advice = suggest(name, known[kind])
            raise ConfigError(f"{scenario.path}, line {line}: unknown {kind} {name!r}. {advice}")
