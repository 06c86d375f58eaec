"""What must stay out of a deploy, and the part of `.dockerignore` that keeps it out."""

from collections.abc import Iterable
from pathlib import Path

from toolspan.cli import files
from toolspan.cli.deploy.docker_ignore import docker_spec, literal, packed_files, walk
from toolspan.cli.deploy.git_ignore import GitIgnore
from toolspan.types.errors import ConfigError

SECRETS = [".env", ".env.*", "*.env", "*.pem", "*.key", "*.p12", "*credentials*.json"]
DATABASES = ["*.db", "*.db-*", "*.sqlite*", "*.rdb", "*.aof"]
_LOCAL = [".*", "*.log", "__pycache__", "node_modules"]
_NEEDED = ["!toolspan.toml", "!requirements.txt", "!vendor/*.whl"]
_NEVER_MISSED = {".git", ".gitignore", ".dockerignore", "__pycache__"}
_SQLITE_HEADER = b"SQLite format 3\0"
_BEGIN = "# `toolspan init --deploy` rewrites the lines from here."
_END = "# The end of toolspan's lines. Add your own below."


def write_dockerignore(project: Path) -> None:
    """Rewrite toolspan's lines whole, because the last line that matches a file decides."""
    file = project / ".dockerignore"
    above, below = _users_lines(file)
    private = _private_patterns(project)
    folders = dict(walk(project, private))
    git = GitIgnore(project, folders)
    present = [each for inside in folders.values() for each in inside]
    users = docker_spec(above)
    ignored, let_in = _corrections(git, [each for each in present if not users.match_file(each)])
    ours = [*git.patterns, *ignored, *let_in, *private, *_NEEDED]
    lines = [*above, _BEGIN, *ours, _END, *below]
    files.write_lines(file, lines)
    if let_in:
        files.report(
            "listed", "each file that git keeps by exception. Run this again for new ones."
        )
    dropped = docker_spec([*private, *_NEEDED, *below])
    wanted = docker_spec([line[1:] for line in above if line.startswith("!")])
    for folder in folders:
        for path in sorted(folder / each.name for each in (project / folder).iterdir()):
            is_dropped = path.name not in _NEVER_MISSED and dropped.match_file(path)
            if is_dropped and (wanted.match_file(path) or not git.ignores(path)):
                files.report("left out", path)


def _users_lines(file: Path) -> tuple[list[str], list[str]]:
    """Those above toolspan's, and those below."""
    lines = files.read_lines(file)
    if _BEGIN not in lines:
        return lines, []
    begin = lines.index(_BEGIN)
    if _END not in lines[begin:]:
        raise ConfigError(f"{file} has lost this line, which ends toolspan's part: {_END}")
    return lines[:begin], lines[lines.index(_END, begin) + 1 :]


def _private_patterns(project: Path) -> list[str]:
    """Databases and environments are also found by content."""
    anywhere = [f"**/{each}" for each in (*SECRETS, *DATABASES, *_LOCAL)]
    patterns = [*anywhere, "dist", "venv", "conversations/**/*.yaml"]
    for file in list(packed_files(project, patterns)):
        if file.name == "pyvenv.cfg" and file.parent != Path():
            patterns.append(literal(file.parent))
        elif _is_sqlite(project / file):
            patterns += [literal(file), f"{literal(file)}-*"]
    return patterns


def _corrections(git: GitIgnore, present: Iterable[Path]) -> tuple[list[str], list[str]]:
    """A line for each file that `git.patterns` wrongly let in, and for each that they keep out.

    Git's exceptions are never passed on, since Docker would let far more in for them.
    """
    docker = docker_spec(git.patterns)
    ignored, let_in = [], []
    for file in present:
        is_ignored, is_matched = git.ignores(file), docker.match_file(file)
        if is_ignored and not is_matched:
            ignored.append(literal(file))
        elif is_matched and not is_ignored:
            let_in.append(f"!{literal(file)}")
    return ignored, let_in


def _is_sqlite(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
