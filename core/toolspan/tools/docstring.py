"""Lift parameter entries out of a docstring. Every other line stays in the description."""

import inspect
import re
from collections.abc import Collection

_SECTION = r"(?:args|arguments|parameters|params|keyword arg(?:ument)?s|other parameters)"
_HEADING = re.compile(rf"\s*{_SECTION}\s*:?\s*", re.IGNORECASE)
_UNDERLINE = re.compile(r"\s*-{3,}\s*")
_GOOGLE = re.compile(r"\s*(?:[-*] )?`?(?P<names>\w+)`?\s*(?:\(.*?\))?\s*:(?P<text>.*)")
# A bare type after the name says nothing that the schema does not. Any other words are kept.
_NUMPY = re.compile(
    r"\s*(?P<names>\w+(?:, *\w+)*)(?: +: *[\w.]+(?:\[.*\])?(?:, optional)?| *:(?P<text>.*))?\s*"
)
_SPHINX = re.compile(
    r"\s*:(?:(?:param|parameter|arg|argument|key|keyword)\s+(?:[^:]*\s)?|(?P<type>type)\s+)"
    r"(?P<names>\w+)\s*:(?P<text>.*)"
)


def split_docstring(doc: str | None, parameters: Collection[str]) -> tuple[str, dict[str, str]]:
    """The description, and the text for each parameter: Google, NumPy or Sphinx style."""
    lines = inspect.cleandoc(doc or "").splitlines()
    kept: list[str] = []
    entries: dict[str, str] = {}
    style = _SPHINX
    heading: list[str] = []  # Held back, and dropped if all that stood under it was lifted.
    heading_indent = position = 0
    while position < len(lines):
        line = lines[position]
        underlined = position + 1 < len(lines) and bool(_UNDERLINE.fullmatch(lines[position + 1]))
        if _HEADING.fullmatch(line):
            style = _NUMPY if underlined else _GOOGLE
            heading, heading_indent = lines[position : position + 1 + underlined], _indent(line)
            position += len(heading)
            continue
        entry = _SPHINX.fullmatch(line) or style.fullmatch(line)
        names = re.split(", *", entry["names"]) if entry else []
        if entry and not underlined and all(name in parameters for name in names):
            end = _end_of_entry(lines, position)
            below = inspect.cleandoc("\n" + "\n".join(lines[position + 1 : end]))
            if not entry.groupdict().get("type"):
                for name in names:
                    parts = (entries.get(name), (entry["text"] or "").strip(), below)
                    entries[name] = "\n".join(filter(None, parts))
            position = end
            continue
        if line.strip():
            if underlined or (style is _GOOGLE and _indent(line) <= heading_indent):
                style, heading = _SPHINX, []
            kept += heading
            heading = []
        kept.append(line)
        position += 1
    return re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip(), entries


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _end_of_entry(lines: list[str], start: int) -> int:
    end = start + 1
    for position in range(end, len(lines)):
        if lines[position].strip():
            if _indent(lines[position]) <= _indent(lines[start]):
                break
            end = position + 1
    return end
