"""What must stay out of a deploy, and which files a `.dockerignore` lets in."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec, PathSpec

from toolspan.cli.files import read_lines

SECRETS = [".env", ".env.*", "*.env", "*.pem", "*.key", "*.p12", "*credentials*.json"]
DATABASES = ["*.db", "*.db-*", "*.sqlite*", "*.rdb", "*.aof"]
_LOCAL = [".*", "*.log", "__pycache__", "node_modules"]
_NEEDED = ["toolspan.toml", "requirements.txt", "vendor/*.whl"]
_SQLITE_HEADER = b"SQLite format 3\0"


def docker_patterns(project: Path) -> list[str]:
    """The lines for `.dockerignore`. Databases and environments are also found by content."""
    anywhere = [f"**/{each}" for each in (*SECRETS, *DATABASES, *_LOCAL)]
    patterns = [*anywhere, "dist", "venv", "conversations/**/*.yaml"]
    for file in list(packed_files(project, patterns)):
        if file.name == "pyvenv.cfg" and file.parent != Path():
            patterns.append(_literal(file.parent))
        elif _is_sqlite(project / file):
            patterns += [_literal(file), f"{_literal(file)}-*"]
    from_git = [each for each in _from_git(project, patterns) if each not in patterns]
    return [*from_git, *patterns, *(f"!{each}" for each in _NEEDED)]


def packed_files(project: Path, patterns: Sequence[str]) -> Iterator[Path]:
    """The files that these `.dockerignore` lines let in, relative to the project."""
    return (file for _, files in _walk(project, patterns) for file in files)


def _walk(project: Path, patterns: Sequence[str]) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder in which these `.dockerignore` lines may let a file in, with those files."""
    lines = _without_comments(patterns)
    ignored = _docker_spec(lines)
    exceptions = [_anchored(each[1:]) for each in lines if each.startswith("!")]

    def is_worth_entering(folder: Path) -> bool:
        inside = f"/{folder.as_posix()}/"
        has_exception = any(each.startswith((inside, "/*")) for each in exceptions)
        return has_exception or not ignored.match_file(folder)

    for parent, folders, files in os.walk(project, followlinks=True):
        here = Path(parent).relative_to(project)
        folders[:] = sorted(each for each in folders if is_worth_entering(here / each))
        paths = [here / each for each in sorted(files) if Path(parent, each).is_file()]
        yield here, [each for each in paths if not ignored.match_file(each)]


def _from_git(project: Path, private: Sequence[str]) -> list[str]:
    """Every `.gitignore` of the project, as lines for Docker, which also cover later files."""
    folders = dict(_walk(project, private))
    files = [file for each in folders.values() for file in each]
    git_lines = [
        _from_top(line, folder)
        for folder in folders
        for line in _without_comments(read_lines(project / folder / ".gitignore"))
    ]
    # An exception could let a private file in, so it counts only if another file needs it now.
    lines = [
        line
        for line in (each.rstrip("/").replace("[!", "[^") for each in git_lines)
        if line[0] != "!" or any(_docker_spec([line[1:]]).match_files(files))
    ]
    # In Docker an exception reaches into an ignored folder, and in git it does not.
    git, docker = GitIgnoreSpec.from_lines(map(_anchored, git_lines)), _docker_spec(lines)
    for file in docker.match_files(files, negate=True):
        path = Path(file)
        if git.match_file(path) or any(git.match_file(f"{e}/") for e in path.parents[:-1]):
            lines.append(_literal(path))
    return lines


def _without_comments(lines: Iterable[str]) -> list[str]:
    """Nor lines that git skips: those with no name, or with a backslash at the end."""
    named = (each.strip() for each in lines if each.strip(" \t!/") and not each.startswith("#"))
    return [each for each in named if not each.endswith("\\")]


def _from_top(line: str, folder: Path) -> str:
    """A line of that folder's `.gitignore`, as a path from the top. A bare name is at any depth."""
    sign, pattern = ("!", line[1:]) if line.startswith("!") else ("", line)
    pattern = pattern.lstrip("/") if "/" in pattern.rstrip("/") else f"**/{pattern}"
    return sign + (pattern if folder == Path() else f"{_literal(folder)}/{pattern}")


def _docker_spec(lines: Iterable[str]) -> PathSpec[Any]:
    """Docker's patterns are git's, but each starts at the top, and a final slash means nothing."""
    return PathSpec.from_lines("gitignore", (_anchored(each.rstrip("/")) for each in lines))


def _anchored(line: str) -> str:
    return re.sub(r"^(!?)(\.?/)?", r"\1/", line)


def _literal(path: Path) -> str:
    """The pattern that matches only this path."""
    return re.sub(r"[][*?\\!#]", r"\\\g<0>", path.as_posix())


def _is_sqlite(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
