"""Writes a project's files, says what it did to each, and leaves the user's own alone."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from toolspan.cli.terminal import line, plain
from toolspan.types.errors import ConfigError

_COPY_MARK = "# toolspan makes this folder anew, apart from its hidden files.\n*\n"


def report(action: str, what: object) -> None:
    line(plain(action, "green" if action == "wrote" else "yellow"), str(what))


def write(file: Path, content: bytes) -> None:
    """Create the file or bring it up to date."""
    if not file.exists() or file.read_bytes() != content:
        action = "updated" if file.exists() else "wrote"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        report(action, file)


def write_lines(file: Path, lines: Iterable[str]) -> None:
    write(file, "".join(f"{each}\n" for each in lines).encode())


def read_lines(file: Path) -> list[str]:
    return file.read_text(encoding="utf-8-sig").splitlines() if file.exists() else []


def add_lines(file: Path, lines: Iterable[str]) -> None:
    """Append those lines that the file lacks."""
    present = read_lines(file)
    if missing := [each for each in lines if each not in present]:
        write_lines(file, present + missing)


def write_once(file: Path, other_name: str, heading: str, text: str) -> str:
    """Write a file for the user to edit, and give its name.

    The heading tells it from a file of theirs, beside which it takes the other name.
    """
    for candidate in (file, file.with_name(other_name)):
        if not candidate.exists():
            write(candidate, f"{heading}\n{text}".encode())
            return candidate.name
        if heading in read_lines(candidate):
            report("kept", candidate)
            return candidate.name
        report("kept", f"{candidate}, which is not for this deploy")
    raise ConfigError(f"{file} and {other_name} are both taken. Move one of them away.")


def copy_project(project: Path, files: Iterable[Path], copy: Path) -> None:
    """Make a fresh copy. Hidden files in it, such as a platform's link to an account, stay."""
    mark = copy / ".gitignore"
    if copy.exists() and read_lines(mark) != _COPY_MARK.splitlines():
        raise ConfigError(f"{copy} exists, and toolspan did not make it. Move it away.")
    for old in list(copy.glob("[!.]*")):
        if old.is_dir():
            shutil.rmtree(old)
        else:
            old.unlink()
    copy.mkdir(parents=True, exist_ok=True)
    mark.write_text(_COPY_MARK, encoding="utf-8")
    for file in files:
        (copy / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(project / file, copy / file)
    report("wrote", f"{copy}, a fresh copy of the project. Run this again after each change.")
