"""What must stay out of a deploy, and which files a `.dockerignore` lets in."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

SECRETS = [".env", ".env.*", "*.env", "*.pem", "*.key", "*.p12", "*credentials*.json"]
DATABASES = ["*.db", "*.db-*", "*.sqlite*", "*.rdb", "*.aof"]
_LOCAL = [".*", "*.log", "__pycache__", "node_modules"]
_NEEDED = ["toolspan.toml", "requirements.txt", "vendor/*.whl"]
_SQLITE_HEADER = b"SQLite format 3\0"


def docker_patterns(project: Path, gitignore: Sequence[str]) -> list[str]:
    """The lines for `.dockerignore`. Databases and environments are also found by content."""
    anywhere = [f"**/{each}" for each in (*SECRETS, *DATABASES, *_LOCAL)]
    patterns = [*anywhere, "dist", "venv", "conversations/**/*.yaml"]
    others = [each.as_posix() for each in packed_files(project, patterns)]
    for file in others:
        if file.endswith("/pyvenv.cfg"):
            patterns.append(file.removesuffix("/pyvenv.cfg"))
        elif _is_sqlite(project / file):
            patterns += [file, f"{file}-*"]
    # What is kept out of git may well be private, even if there is no such file yet. Git's
    # exceptions count only for files that are here and are not private.
    from_git = [
        each
        for each in map(_from_git, _without_comments(gitignore))
        if each not in patterns and (each[0] != "!" or any(map(_regex(each).fullmatch, others)))
    ]
    return [*from_git, *patterns, *(f"!{each}" for each in _NEEDED)]


def packed_files(project: Path, patterns: Sequence[str]) -> Iterator[Path]:
    """The files that these `.dockerignore` lines let in, relative to the project."""
    lines = _without_comments(patterns)
    rules = [(_regex(each), each.startswith("!")) for each in reversed(lines)]
    exceptions = [each.removeprefix("!") for each in lines if each.startswith("!")]

    def is_packed(path: Path) -> bool:
        return next((let_in for rule, let_in in rules if rule.fullmatch(path.as_posix())), True)

    def is_worth_entering(folder: Path) -> bool:
        inside = f"{folder.as_posix()}/"
        return is_packed(folder) or any(each.startswith((inside, "*")) for each in exceptions)

    for parent, folders, files in os.walk(project, followlinks=True):
        here = Path(parent).relative_to(project)
        folders[:] = sorted(each for each in folders if is_worth_entering(here / each))
        paths = [here / each for each in sorted(files)]
        yield from (each for each in paths if is_packed(each) and (project / each).is_file())


def _without_comments(lines: Sequence[str]) -> list[str]:
    return [each.strip() for each in lines if each.strip() and not each.startswith("#")]


def _from_git(line: str) -> str:
    """Git matches a bare name at any depth, and Docker only at the top."""
    pattern = line.removeprefix("!").rstrip("/")
    pattern = pattern.lstrip("/") if "/" in pattern else f"**/{pattern}"
    return f"!{pattern}" if line.startswith("!") else pattern


def _regex(pattern: str) -> re.Pattern[str]:
    """A pattern that matches a folder also matches all that is in it."""
    wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    pattern = pattern.removeprefix("!").removeprefix("./").strip("/")
    parts = re.split(r"(\*\*/|\*\*|\*|\?|\[\^?\w+\])", pattern)
    translated = [
        wildcards.get(part, part) if index % 2 else re.escape(part)
        for index, part in enumerate(parts)
    ]
    return re.compile("".join(translated) + "(/.*)?")


def _is_sqlite(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
