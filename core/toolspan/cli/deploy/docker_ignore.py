"""Which files the lines of a `.dockerignore` let in."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pathspec import PathSpec


def packed_files(project: Path, patterns: Sequence[str]) -> Iterator[Path]:
    """The files that these lines let in, relative to the project."""
    return (file for _, files in walk(project, patterns) for file in files)


def walk(project: Path, patterns: Sequence[str]) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder in which these lines may let a file in, with those files."""
    ignored = docker_spec(patterns)
    exceptions = [_anchored(each[1:]) for each in without_comments(patterns) if each[0] == "!"]

    def is_worth_entering(folder: Path) -> bool:
        has_exception = any(each.startswith((f"/{literal(folder)}/", "/*")) for each in exceptions)
        return has_exception or not ignored.match_file(folder)

    for parent, folders, files in os.walk(project, followlinks=True):
        here = Path(parent).relative_to(project)
        folders[:] = sorted(each for each in folders if is_worth_entering(here / each))
        paths = [here / each for each in sorted(files) if Path(parent, each).is_file()]
        yield here, [each for each in paths if not ignored.match_file(each)]


def docker_spec(patterns: Iterable[str]) -> PathSpec[Any]:
    """Docker's patterns are git's, but each starts at the top, and a final slash means nothing."""
    lines = (_anchored(each.rstrip("/")) for each in without_comments(patterns))
    # Docker's `a/*` covers all that is below `a`, and pathspec's only the first level.
    return PathSpec.from_lines("gitignore", (re.sub(r"/\*$", "/**", each) for each in lines))


def without_comments(lines: Iterable[str]) -> list[str]:
    """Nor lines that mean nothing: those with no name, or with a backslash at the end."""
    named = (each.strip() for each in lines if each.strip(" \t!/") and not each.startswith("#"))
    return [each for each in named if not each.endswith("\\")]


def literal(path: Path) -> str:
    """The pattern for this one path. A space that a line cannot hold becomes `?`."""
    escaped = re.sub(r"[][*?\\!#]", r"\\\g<0>", path.as_posix())
    return re.sub(r"[^\S ]|^ | $", "?", escaped)


def _anchored(line: str) -> str:
    return re.sub(r"^(!?)(\.?/)?", r"\1/", line)
