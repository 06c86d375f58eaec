"""A project's `requirements.txt`, with the vendored wheel in place of any other toolspan."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path

from toolspan.backends.discovery import normalised

# By name, or as a path or URL of a folder, a wheel or a repository.
_TOOLSPAN = re.compile(
    r"toolspan(?![\w.-])|[^#]*/toolspan(-\d[^/]*\.whl|\.git|/?(?![\w./-]))", re.IGNORECASE
)


def declared_requirements(project: Path) -> list[str]:
    """The lines of `requirements.txt`, or else the dependencies in `pyproject.toml`."""
    if (file := project / "requirements.txt").exists():
        return file.read_text(encoding="utf-8-sig").splitlines()
    if (file := project / "pyproject.toml").exists():
        values = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        return list(values.get("project", {}).get("dependencies", []))
    return []


def with_wheel(declared: list[str], wheel: str, needed: Iterable[str]) -> list[str]:
    """The declared lines, those needed ones that they lack, and the wheel with every extra."""
    names = set(map(_name, declared))
    lines = declared + [
        each for each in needed if _TOOLSPAN.match(each) or _name(each) not in names
    ]
    extras = {
        extra.strip()
        for each in filter(_TOOLSPAN.match, lines)
        for listed in re.findall(r"\[([\w ,-]+)\]", each)[:1]
        for extra in listed.split(",")
    }
    vendored = f"./{wheel}[{','.join(sorted(extras))}]" if extras else f"./{wheel}"
    return [*(each for each in lines if not _TOOLSPAN.match(each)), vendored]


def _name(line: str) -> str:
    return normalised(re.split(r"[\s\[<>=!~;@]", line.strip())[0])
