"""Printing. Text from callers, models and files is never read as markup or control codes."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from rich.console import Console
from rich.text import Text

from toolspan.serving.logs import printable

console = Console(markup=False, emoji=False, highlight=False)
errors = Console(markup=False, emoji=False, highlight=False, stderr=True)


def plain(text: object, style: str = "") -> Text:
    """Text with its control characters spelt out."""
    return Text.assemble((printable(str(text)), style))


@contextmanager
def reporting() -> Iterator[None]:
    """Keep standard output for the report. What the app prints goes to standard error."""
    console.file = sys.stdout
    with redirect_stdout(sys.stderr):
        yield


def line(*parts: Text | str) -> None:
    """Print parts on one line, and leave wrapping to the terminal."""
    console.print(*(p if isinstance(p, Text) else plain(p) for p in parts), soft_wrap=True)


def complain(error: object) -> None:
    """Print an error on one line of standard error."""
    errors.print(plain("error:", "bold red"), plain(" ".join(str(error).split())), soft_wrap=True)


def compact(data: Any) -> str:
    """JSON data on one line."""
    return json.dumps(data, ensure_ascii=False)


def print_json(data: Any) -> None:
    """Print a report for a program to read."""
    console.file.write(json.dumps(data, indent=2) + "\n")


def call_text(name: str, arguments: Any) -> Text:
    """A call as it would be typed."""
    if isinstance(arguments, dict):
        pairs = (f"{_quoted_if_odd(key)}={compact(value)}" for key, value in arguments.items())
        arguments = ", ".join(pairs)
    return plain(f"{_quoted_if_odd(name)}({' '.join(str(arguments).splitlines())})", "cyan")


def _quoted_if_odd(name: str) -> str:
    """A model chose the name, so it may hold anything."""
    return name if re.fullmatch(r"[\w.-]+", name) else compact(name)


def event_text(name: str, data: Any) -> Text:
    """What was sent to the caller's page."""
    return plain(f"{name} {compact(data)}", "blue")


def result_text(result: str, is_error: bool) -> Text:
    """What a call gave, to follow `call_text`."""
    return plain(f" {'✗' if is_error else '→'} {result}", "yellow" if is_error else "dim")
