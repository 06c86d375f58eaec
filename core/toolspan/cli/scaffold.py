"""`toolspan init` and `toolspan new-adapter`. Neither overwrites a file."""

import importlib.util
import re
import shlex
from pathlib import Path
from string import Template

from toolspan.backends.discovery import installed_plugins, normalised
from toolspan.cli import files
from toolspan.cli.terminal import line, plain
from toolspan.types.errors import ConfigError

_TEMPLATES = Path(__file__).with_name("templates")


def write_project(folder: Path) -> None:
    _write(["project"], folder, {})


def start_project(folder: Path) -> None:
    write_project(folder)
    line("Next:", plain(f"toolspan simulate {shlex.quote(str(folder))}", "bold"))


def write_adapter(given: str, own_loop: bool) -> None:
    name = normalised(given)
    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", name):
        raise ConfigError(f"{given!r} cannot name a backend. Use letters, digits and hyphens.")
    package = f"toolspan_{name.replace('-', '_')}"
    if name in installed_plugins().backends or importlib.util.find_spec(package):
        raise ConfigError(
            f"There is already a backend or package named {name!r}. Choose another name."
        )
    words = {
        "name": name,
        "package": package,
        "Name": name.title().replace("-", ""),
    }
    _write(["adapter", "own-loop"] if own_loop else ["adapter"], Path(f"toolspan-{name}"), words)
    commands = f'pip install -e "./toolspan-{name}[test]" && pytest toolspan-{name}'
    line("Next:", plain(commands, "bold"))


def _write(kinds: list[str], folder: Path, words: dict[str, str]) -> None:
    """A later kind's template replaces an earlier one of the same name."""
    templates = {
        template.relative_to(_TEMPLATES / kind).with_suffix(""): template
        for kind in kinds
        for template in (_TEMPLATES / kind).rglob("*.tmpl")
    }
    texts = {}
    for relative, template in sorted(templates.items()):
        target = folder.joinpath(*(words.get(part, part) for part in relative.parts))
        text = Template(template.read_text(encoding="utf-8")).substitute(words)
        if target.exists() and target.name != ".gitignore":  # A new repository often has one.
            raise ConfigError(f"{target} exists already, so nothing was written.")
        texts[target] = text
    for target, text in texts.items():
        try:
            if target.exists():
                files.add_lines(target, text.splitlines())
            else:
                files.write(target, text.encode())
        except UnicodeError:
            raise ConfigError(f"{target} is not UTF-8 text. Save it as UTF-8.") from None
        except OSError as error:
            raise ConfigError(f"{target} cannot be written: {error.strerror}.") from None
