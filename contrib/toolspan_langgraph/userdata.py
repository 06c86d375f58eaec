"""`ctx.userdata` as a key of a graph's state.

LangGraph gives parallel calls the same old state, and two writes of one key cannot be merged
without guessing. So the calls of a step share one draft. Each writes a numbered copy of it when it
ends, and the channel keeps the copy with the highest number.
"""

import copy
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue

from toolspan_langgraph.private import channel_of, resumed_checkpointer

KEY = "userdata"

_VERSION = "toolspan_version"
_COPY_ATTEMPTS = 20


@dataclass
class Draft:
    """The userdata that the calls of one step work on."""

    value: Any
    version: int = 0

    def write(self) -> dict[str, Any]:
        """The update that stores it as it is now."""
        self.version += 1
        return {_VERSION: self.version, "value": self._copy()}

    def _copy(self) -> Any:
        for _ in range(_COPY_ATTEMPTS):
            with suppress(RuntimeError):  # A sync tool's thread resized a dict meanwhile.
                return copy.deepcopy(self.value)
        return copy.deepcopy(self.value)


class Userdata(LastValue[Any]):
    """The channel for a graph's state: `userdata: Annotated[Cart, Userdata]`. It starts as `{}`."""

    def __init__(self, typ: Any, key: str = "") -> None:
        super().__init__(typ, key)
        self.value: Any = {}

    def update(self, values: Sequence[Any]) -> bool:
        self.__dict__.pop("_draft", None)  # LangGraph calls this at the end of every step.
        others = [each for each in values if not _is_draft(each)]
        latest = _latest(values)
        return bool(super().update([*others, latest["value"]] if latest else others))

    def draft(self, earlier: Iterable[Any] = ()) -> Draft:
        """This step's draft. `earlier` has what its calls wrote before a pause or a crash."""
        if "_draft" not in self.__dict__:
            start = _latest(earlier) or {_VERSION: 0, "value": self.value}
            # Another call's thread may get here too, and setdefault lets only one win.
            self.__dict__.setdefault(
                "_draft", Draft(copy.deepcopy(start["value"]), start[_VERSION])
            )
        draft: Draft = self.__dict__["_draft"]
        return draft


def draft_of(config: RunnableConfig) -> Draft | None:
    """The draft of the step that a call runs in, or None if the state has no such channel."""
    if not isinstance(channel := channel_of(config, KEY), Userdata):
        return None
    saver = resumed_checkpointer(config)
    return channel.draft(_written(saver and saver.get_tuple(_checkpoint(config))))


async def async_draft_of(config: RunnableConfig) -> Draft | None:
    """The same, for an async run."""
    if not isinstance(channel := channel_of(config, KEY), Userdata):
        return None
    saver = resumed_checkpointer(config)
    return channel.draft(_written(saver and await saver.aget_tuple(_checkpoint(config))))


def _checkpoint(config: RunnableConfig) -> RunnableConfig:
    """The address of the checkpoint that the step started from."""
    task = config["configurable"]
    graph = task["checkpoint_ns"].rpartition("|")[0]
    address = {"checkpoint_ns": graph, "checkpoint_id": task["checkpoint_map"][graph]}
    return {"configurable": task | address}


def _written(saved: Any) -> list[Any]:
    return [value for _, key, value in getattr(saved, "pending_writes", None) or () if key == KEY]


def _is_draft(value: Any) -> bool:
    return isinstance(value, dict) and _VERSION in value


def _latest(writes: Iterable[Any]) -> dict[str, Any] | None:
    return max(filter(_is_draft, writes), key=lambda each: each[_VERSION], default=None)
