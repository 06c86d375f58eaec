"""A conversation file: the caller's lines, the scripted model's steps, and what to expect.

It is read from YAML's nodes, so that `no` and `12:30` stay text and every mistake has a line.
"""

import json
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml

from toolspan.testing.script import ScriptedCall, Step
from toolspan.types.capabilities import Capabilities
from toolspan.types.errors import ConfigError, suggest

T = TypeVar("T")

MAX_FILE_BYTES = 5_000_000

_ACCIDENTAL_COMMENT = re.compile(r"[ \t]+#([^\s#]| *[0-9])")  # As in "flat #4".


class Exchange(NamedTuple):
    """One line of the caller, or with None a silence, and what follows it."""

    line: int
    caller: str | None
    steps: list[Step]
    expect: dict[str, Any]


class Scenario(NamedTuple):
    """One conversation file."""

    path: Path
    needs: list[str]
    caller_details: dict[str, Any]
    """Who is calling, as arguments for `app.chat`."""
    greeting: list[Step]
    greeting_expect: dict[str, Any]
    turns: list[Exchange]
    names: list[tuple[str, str, int]]
    """Each tool and agent that it names: the kind, the name and the line."""
    summary: Any
    """What the model gives to `session.summarize`."""


def read_scenario(path: Path) -> Scenario:
    """Raises `ConfigError` with the file, the line and the fix."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ConfigError(f"{path} is over the size limit of {MAX_FILE_BYTES:,} bytes.")
        text = path.read_text(encoding="utf-8-sig")
        return _Reader(path, text).scenario(yaml.compose(text, yaml.BaseLoader))
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        place = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        advice = (
            "Indent with spaces, and put quotes round text that holds ': ' or starts with a sign."
        )
        raise ConfigError(f"{path}{place}: {error.problem}. {advice}") from None
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"{path} cannot be read: {error}") from None


class _Reader:
    def __init__(self, path: Path, text: str) -> None:
        self._path, self._text = path, text
        self._names: list[tuple[str, str, int]] = []
        self._nodes_left = MAX_FILE_BYTES // 5  # Aliases can make a small file enormous.

    def scenario(self, root: Any) -> Scenario:
        if root is None:
            raise ConfigError(f"{self._path} is empty. It needs `turns:`.")
        readers = {"from": self.text, "user_id": self.text, "metadata": self.table}
        valid = ("needs", *readers, "greeting", "greeting_errors", "turns", "summary")
        keys = self.keys(root, valid, "turns")
        details = {
            "caller" if key == "from" else key: read(keys[key])
            for key, read in readers.items()
            if key in keys
        }
        turns = self.each(keys["turns"], self.exchange)
        if not turns:
            raise self.fault(keys["turns"], "there are no turns")
        needs = self.each(keys.get("needs"), self.feature)
        greeting = self.each(keys.get("greeting"), self.step)
        errors = self.each(keys.get("greeting_errors"), self.text)
        expect = {"errors": errors} if errors else {}
        summary = self.data(keys["summary"]) if "summary" in keys else None
        return Scenario(self._path, needs, details, greeting, expect, turns, self._names, summary)

    def exchange(self, node: Any) -> Exchange:
        keys = self.keys(node, ("caller", "wait", "model", "expect"))
        waits = "wait" in keys and self.flag(keys["wait"])
        if waits == ("caller" in keys):
            fault = (
                "a turn has `caller:` or `wait: true`, not both"
                if waits
                else "`caller:` is missing"
            )
            raise self.fault(node, fault)
        readers: dict[str, Callable[[Any], Any]] = {
            "says": self.text,
            "results": lambda node: self.each(node, self.text),
            "agent": lambda node: self.name("agent", node),
            "userdata": self.table,
            "ended": self.flag,
            "transferred_to": self.text,
            "briefing": self.text,
            "errors": lambda node: self.each(node, self.text),
            "late_results": lambda node: self.each(node, self.text),
            "events": lambda node: self.each(node, self.event),
        }
        expected = self.keys(keys["expect"], readers) if "expect" in keys else {}
        return Exchange(
            node.start_mark.line + 1,
            None if waits else self.text(keys["caller"]),
            self.each(keys.get("model"), self.step),
            {key: readers[key](value) for key, value in expected.items()},
        )

    def step(self, node: Any) -> Step:
        if isinstance(node, yaml.ScalarNode):
            return Step(self.text(node))
        keys = self.keys(node, ("say", "call", "with", "undeclared", "calls"))
        calls = [self.call(node, "say", "calls")] if keys.keys() & {"call", "with"} else []
        calls += self.each(keys.get("calls"), self.call)
        return Step(self.text(keys["say"]) if "say" in keys else "", calls)

    def call(self, node: Any, *others: str) -> ScriptedCall:
        keys = self.keys(node, ("call", "with", "undeclared", *others), "call")
        given = keys.get("with")
        if isinstance(given, yaml.ScalarNode):  # Raw argument text, to script a model's slip.
            arguments = self.text(given)
        else:
            arguments = json.dumps(self.table(given) if given else {})
        if "undeclared" in keys and self.flag(keys["undeclared"]):
            return ScriptedCall(self.text(keys["call"]), arguments)
        return ScriptedCall(self.name("tool", keys["call"]), arguments)

    def event(self, node: Any) -> dict[str, Any]:
        """A name alone, or `name: data`."""
        if isinstance(node, yaml.ScalarNode):
            return {"name": self.text(node)}
        if len(table := self.table(node)) != 1:
            raise self.fault(node, "an event is `name: data`. Does a `- ` belong before the next?")
        return dict(zip(("name", "data"), table.popitem(), strict=True))

    def feature(self, node: Any) -> str:
        if (name := self.text(node).lower()) not in Capabilities._fields:
            raise self.fault(
                node, f"unknown feature {name!r}. {suggest(name, Capabilities._fields)}"
            )
        return name

    def name(self, kind: str, node: Any) -> str:
        self._names.append((kind, self.text(node), node.start_mark.line + 1))
        return self.text(node)

    def flag(self, node: Any) -> bool:
        if (word := self.text(node).lower()) not in ("true", "yes", "false", "no"):
            raise self.fault(node, "expected true or false")
        return word in ("true", "yes")

    def text(self, node: Any) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise self.fault(node, "expected text. Put quotes round it")
        if not node.tag.endswith(":str"):
            raise self.fault(
                node, "YAML reads a word after '!' as a tag. Put quotes round the text"
            )
        if not node.style and _ACCIDENTAL_COMMENT.match(self._text, node.end_mark.index):
            raise self.fault(
                node, "YAML reads all after ' #' as a comment. Put quotes round the text"
            )
        return str(node.value)

    def table(self, node: Any) -> dict[str, Any]:
        return {key: self.data(value) for key, value in self.keys(node).items()}

    def data(self, node: Any) -> Any:
        """Bare numbers, true, false and null are as in JSON. All else is text."""
        self._nodes_left -= 1
        if self._nodes_left < 0:
            raise self.fault(node, "its aliases repeat too much data")
        if isinstance(node, yaml.MappingNode):
            return self.table(node)
        if isinstance(node, yaml.SequenceNode):
            return [self.data(each) for each in node.value]
        text = self.text(node)
        try:
            spelt = text.lower() if text.lower() in ("true", "false") else text or "null"
            return text if node.style else json.loads(spelt, parse_constant=str)
        except ValueError:
            return text

    def each(self, node: Any, read: Callable[[Any], T]) -> list[T]:
        """A list, where one item may stand alone."""
        if node is None or (node.value == "" and not node.style):
            return []
        return [
            read(item) for item in (node.value if isinstance(node, yaml.SequenceNode) else [node])
        ]

    def keys(self, node: Any, valid: Collection[str] = (), required: str = "") -> dict[str, Any]:
        if not isinstance(node, yaml.MappingNode):
            raise self.fault(node, f"expected `{required or next(iter(valid), 'name')}: ...`")
        found: dict[str, Any] = {}
        for key_node, value in node.value:
            key = self.text(key_node).lower() if valid else self.text(key_node)
            if valid and key not in valid:
                quotes = " If this is text, put quotes round it." if "say" in valid else ""
                raise self.fault(key_node, f"unknown key {key!r}. {suggest(key, valid)}{quotes}")
            if found.setdefault(key, value) is not value:
                raise self.fault(key_node, f"{key!r} is given twice. Does a `- ` belong before it?")
        if required and required not in found:
            raise self.fault(node, f"`{required}:` is missing")
        return found

    def fault(self, node: Any, message: str) -> ConfigError:
        end = "" if message.endswith((".", "?")) else "."
        return ConfigError(f"{self._path}, line {node.start_mark.line + 1}: {message}{end}")
