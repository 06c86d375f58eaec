"""Tool calls from the pieces of a stream, however the server splits, numbers and names them."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_core import from_json

from toolspan.context.context import new_id
from toolspan.types.calls import FunctionCall

_STANDARD_KEYS = ("index", "id", "type", "function")


def new_call_id() -> str:
    """Nine letters and digits, which is the only form that Mistral takes."""
    return new_id()[:9]


def is_json_object(text: str) -> bool:
    try:
        return text.rstrip().endswith("}") and type(from_json(text, allow_inf_nan=False)) is dict
    except (ValueError, TypeError):  # A lone surrogate gives the second.
        return False


@dataclass(eq=False)
class Draft:
    """A call whose pieces are still arriving."""

    index: object
    id: str
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    own_fields: dict[str, Any] = field(default_factory=dict)
    """What the provider added, such as Gemini's thought signature."""

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)

    @property
    def is_blank(self) -> bool:
        return "".join(self.arguments.split()) in ("", "{}")

    @property
    def is_whole(self) -> bool:
        last = next(filter(str.strip, reversed(self.pieces)), "")
        return last.rstrip().endswith("}") and is_json_object(self.arguments)


class CallAssembler:
    """Puts calls together from the pieces in a stream's deltas."""

    def __init__(self) -> None:
        self.so_far: list[Draft] = []
        """The calls as they stand. Only `drafts` mends what a server miscounted or repeated."""
        self._latest: dict[tuple[object, str], Draft] = {}

    def add(self, piece: Mapping[str, Any]) -> None:
        """Take one entry of a delta's `tool_calls`."""
        index, id, function = piece.get("index"), str(piece.get("id") or ""), piece.get("function")
        name, arguments = str((function or {}).get("name") or ""), (function or {}).get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments)
        draft = self._latest.get((index, id)) or self._latest.get((index, ""))
        if draft is None and index is None and self.so_far:
            draft = self.so_far[-1]
        if draft is None or _begins_another(draft, id, name, has_type=bool(piece.get("type"))):
            self.so_far.append(draft := Draft(index, id))
        draft.id = draft.id or id
        draft.name += name if name != draft.name else ""
        if arguments:
            # Some gateways open with a placeholder, and stream the real arguments after it.
            is_placeholder = draft.pieces == ["{}"] and arguments.lstrip().startswith("{")
            draft.pieces = [] if is_placeholder else draft.pieces
            draft.pieces.append(arguments)
        draft.own_fields |= {k: v for k, v in piece.items() if k not in _STANDARD_KEYS and v}
        for key in ((index, draft.id), (index, ""), (None, draft.id)):
            self._latest[key] = draft

    def drafts(self) -> list[Draft]:
        """The calls, once the stream has ended."""
        calls: list[Draft] = []
        namesakes: dict[tuple[object, str], list[Draft]] = {}
        for draft in (replace(each, pieces=[each.arguments]) for each in self.so_far):
            if not draft.name and calls and not calls[-1].is_whole:  # It miscounted the pieces.
                calls[-1].pieces += draft.pieces
                continue
            earlier = namesakes.setdefault((draft.index, draft.name), [])
            if first := next((each for each in earlier if _repeats(draft, each)), None):
                first.pieces = first.pieces if draft.is_blank else draft.pieces
                first.own_fields = first.own_fields | draft.own_fields
            elif draft.name or draft.arguments:
                earlier.append(draft)
                calls.append(draft)
        return calls

    def __iter__(self) -> Iterator[FunctionCall]:
        return (FunctionCall(e.id or new_call_id(), e.name, e.arguments) for e in self.drafts())


def _begins_another(draft: Draft, id: str, name: str, *, has_type: bool) -> bool:
    """Some servers give every call one index, and some repeat the id or name in every piece."""
    if not (name and draft.name):
        return False
    if (id and draft.id and id != draft.id) or draft.is_whole:
        return True
    is_rest_of_name = not (draft.pieces or has_type or id)
    return name != draft.name and not is_rest_of_name


def _repeats(draft: Draft, earlier: Draft) -> bool:
    """Servers announce a call before its arguments, or repeat it after. It must run only once."""
    if draft.id and earlier.id and draft.id != earlier.id:
        return False
    if draft.is_blank or earlier.is_blank:
        return True
    are_whole = draft.is_whole and earlier.is_whole
    return are_whole and from_json(draft.arguments) == from_json(earlier.arguments)
