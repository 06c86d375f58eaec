"""Imports signalwire-sdk, or its forerunner signalwire-agents, and wraps what the latter lacks."""

from collections.abc import Callable, Coroutine, Iterable, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from toolspan import ConfigError
from toolspan.adapter.helpers import install_command, run_sync

IS_LEGACY = not find_spec("signalwire") and bool(find_spec("signalwire_agents"))

if TYPE_CHECKING or not IS_LEGACY:
    from signalwire import AgentBase
    from signalwire.core.function_result import FunctionResult
    from signalwire.core.logging_config import get_execution_mode
    from signalwire.core.security.webhook_middleware import validate
else:
    from signalwire_agents import AgentBase
    from signalwire_agents.core.function_result import SwaigFunctionResult as FunctionResult
    from signalwire_agents.core.logging_config import get_execution_mode

__all__ = [
    "AgentBase",
    "FunctionResult",
    "as_handler",
    "has_signature",
    "is_serverless",
    "is_signed",
    "signing_options",
]

Handler = Callable[[dict[str, Any], dict[str, Any] | None], Any]

_SIGNATURE_HEADERS = {
    "x-signalwire-signature",
    "x-signalwire-sha256-signature",
    "x-twilio-signature",
}


def as_handler(handle: Callable[..., Coroutine[Any, Any, Any]]) -> Handler:
    """A handler that the SDK's own dispatch can call. signalwire-agents awaits none."""
    return (lambda args, body: run_sync(handle(args, body))) if IS_LEGACY else handle


def is_serverless() -> bool:
    """Whether this is CGI or a cloud function, as the SDK judges it."""
    return get_execution_mode() != "server"


def signing_options(key: str | None) -> dict[str, Any]:
    """The arguments that make an `AgentBase` check signatures."""
    if key and IS_LEGACY:
        raise ConfigError(
            "signalwire-agents cannot check signatures. Unset signing_key, or replace that "
            f"package: {install_command('signalwire')}"
        )
    return {"signing_key": key} if key else {}


def has_signature(headers: Iterable[str]) -> bool:
    """Whether a request claims to be signed. SignalWire signs only the fetch of the SWML."""
    return any(name.lower() in _SIGNATURE_HEADERS for name in headers)


def is_signed(key: str, url: str, headers: Mapping[str, str], body: bytes) -> bool:
    """Whether a POST carries SignalWire's signature."""
    return validate("POST", url, headers, body.decode(errors="replace"), signing_key=key) is None
