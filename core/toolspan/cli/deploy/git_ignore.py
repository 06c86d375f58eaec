"""Which of a project's files git ignores, whether or not it is in a repository yet."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from toolspan.cli.deploy.docker_ignore import docker_spec, literal, without_comments
from toolspan.cli.files import read_lines
from toolspan.types.errors import ConfigError

_PLAIN_BRACKETS = re.compile(r"(\\.|[^\\[]|\[[^][]+\])*")
_UNCLOSED_BRACKET = re.compile(r"(\\.|[^\\[])*\[\]?[^]]*")  # To git, such a line matches nothing.
_END = "/\0"  # No path has this, so a pattern that ends with it cannot match a path's parent.


class GitIgnore:
    """Reads the `.gitignore` of each of these folders, parents first.

    Attributes:
        patterns: The lines other than exceptions, as Docker writes them.
    """

    def __init__(self, project: Path, folders: Iterable[Path]) -> None:
        self._project = project
        self._rules = [
            _Rule(line, folder)
            for folder in folders
            for line in without_comments(read_lines(project / folder / ".gitignore"))
            if not _UNCLOSED_BRACKET.fullmatch(line)
        ]
        self.patterns = [each.pattern for each in self._rules if not each.is_exception]
        # Only a repository knows of the rules outside the project, and of `git add --force`.
        self._untracked, self._tracked = _ask_git(project)

    def ignores(self, path: Path) -> bool:
        """No exception brings back what is inside an ignored folder."""
        if path in self._tracked:
            return False
        return path in self._untracked or any(map(self._names, (path, *path.parents[:-1])))

    def _names(self, path: Path) -> bool:
        is_folder = (self._project / path).is_dir()
        last = next((each for each in reversed(self._rules) if each.names(path, is_folder)), None)
        return last is not None and not last.is_exception


class _Rule:
    """One line of a folder's `.gitignore`. Its `pattern` starts at the top of the project."""

    def __init__(self, line: str, folder: Path) -> None:
        self.is_exception, self._is_for_folders = line.startswith("!"), line.endswith("/")
        pattern = line.removeprefix("!").rstrip("/").replace("[!", "[^")
        pattern = pattern.lstrip("/") if "/" in pattern else f"**/{pattern}"
        self.pattern = pattern if folder == Path() else f"{literal(folder)}/{pattern}"
        refusal = ConfigError(
            f"The line {line!r} of {folder / '.gitignore'} cannot be written for Docker. "
            "Use only plain brackets in it, such as [0-9] or [abc]."
        )
        if not _PLAIN_BRACKETS.fullmatch(pattern):
            raise refusal
        try:  # `a/**` names what is inside `a`, and not `a` itself.
            self._spec = docker_spec([re.sub(r"(?<=\*\*)$", "/*", self.pattern) + _END])
        except (re.error, ValueError):
            raise refusal from None

    def names(self, path: Path, is_folder: bool) -> bool:
        """Whether it matches this very path, rather than a folder above it."""
        applies = is_folder or not self._is_for_folders
        return applies and self._spec.match_file(path.as_posix() + _END)


def _ask_git(project: Path) -> tuple[set[Path], set[Path]]:
    """The untracked and the tracked files that match git's rules, if git keeps this project."""

    def git(*arguments: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(["git", *arguments], cwd=project, capture_output=True)

    def matching(kind: str) -> set[Path]:
        listed = git("ls-files", "-z", "--ignored", "--exclude-standard", kind).stdout
        return {Path(os.fsdecode(each)) for each in listed.split(b"\0") if each}

    if not shutil.which("git") or git("check-ignore", ".").returncode != 1:
        return set(), set()
    return matching("--others"), matching("--cached")
