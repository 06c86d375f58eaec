"""Logging for a process that toolspan runs. As a library it leaves logging alone."""

import logging
import re

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with its control characters spelt out."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


class PrintableFormatter(logging.Formatter):
    """An exception's message can quote a caller, who must not get to drive the terminal."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def hide_websocket_urls() -> None:
    """URLs carry tokens, and uvicorn logs a WebSocket's even when its access log is off."""
    logging.getLogger("uvicorn.error").addFilter(_has_no_websocket_url)


def _has_no_websocket_url(record: logging.LogRecord) -> bool:
    return '"WebSocket %s"' not in str(record.msg)


def log_to_stderr() -> None:
    """Show a server's events, unless the app has set up logging itself."""
    if not logging.getLogger().handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(PrintableFormatter("%(asctime)s %(levelname)s %(name)s %(message)s"))
        logging.basicConfig(handlers=[handler])
        for name in ("toolspan", "uvicorn.error"):
            logging.getLogger(name).setLevel(logging.INFO)
