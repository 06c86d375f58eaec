"""Faults that a conversation survives, and so only logs: a hook that raises, for one."""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Self

from toolspan.chat import Call
from toolspan.cli.observation import has_failed, result_of
from toolspan.types.errors import ModelError

log = logging.getLogger("toolspan")


class FaultLog:
    """Inside `with`, it calls `on_fault` with the text and the exception of each logged error.

    Attributes:
        model_error: The model's latest failure. It is not logged, since the report shows it.
    """

    def __init__(self, on_fault: Callable[[str, BaseException | None], None]) -> None:
        self._on_fault = on_fault
        self.model_error: ModelError | None = None
        self._tool_exceptions: dict[str, str] = {}
        self._shown_ids: set[str | None] = set()
        self._late_exceptions: dict[str, str] = {}
        self._timed_out: set[str] = set()

    def __enter__(self) -> Self:
        # The app's own set-up may have turned the logger off, as `dictConfig` does by default.
        self._before = log.disabled, log.level, log.manager.disable
        log.disabled = False
        log.setLevel(min(log.getEffectiveLevel(), logging.WARNING))
        logging.disable(min(log.manager.disable, logging.INFO))
        log.filters.insert(0, self)
        return self

    def __exit__(self, *error: object) -> None:
        log.removeFilter(self)
        log.disabled, level, disabled_level = self._before
        log.setLevel(level)
        logging.disable(disabled_level)

    def filter(self, record: logging.LogRecord) -> bool:
        for each in record.args or ():
            if isinstance(each, ModelError):
                self.model_error = each
                return False
        if record.levelno >= logging.ERROR:
            error = record.exc_info[1] if record.exc_info else None
            text = f"{record.getMessage()}: {error!r}" if error else record.getMessage()
            if error_id := getattr(record, "error_id", None):
                self._tool_exceptions[error_id] = text.replace(f" {error_id}", "")
            elif tool := getattr(record, "late_tool", None):
                self._late_exceptions[tool] = text
            else:
                self._on_fault(text, error)
        return True

    def note_checked(self, calls: Iterable[Call]) -> None:
        """A tool's exception that shows in one of these is left to the file's `errors`."""
        for call in calls:
            self._shown_ids.add(call.error_id)
            if call.is_unknown:
                self._timed_out.add(call.name)

    def unchecked(self, closing_calls: list[Call]) -> Iterator[str]:
        """Once the chat is closed: what went wrong where no turn could see it."""
        self.note_checked(closing_calls)
        for call in filter(has_failed, closing_calls):
            yield (
                f"{call.name} gave an error: {result_of(call)} If that is meant, add a turn with "
                f"`wait: true` and `errors: {call.name}`."
            )
        for error_id, text in self._tool_exceptions.items():
            if error_id not in self._shown_ids:
                yield f"no result shows this exception: {text}"
        for tool, text in self._late_exceptions.items():
            if tool not in self._timed_out:
                yield f"no result shows this exception: {text}"
        if not log.isEnabledFor(logging.ERROR):
            yield (
                "the app turned off the toolspan logger during the conversation, which hides any "
                "fault. Set up logging on import, or set disable_existing_loggers to False"
            )
