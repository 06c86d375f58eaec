"""`[backends.signalwire]`."""

import os
from typing import Annotated, Any, Literal

from pydantic import AnyHttpUrl, BeforeValidator, Field, PositiveFloat, PositiveInt, SecretStr

from toolspan.adapter import ServerSettings


def _credentials(value: Any) -> Any:
    pair = value.split(":", 1) if isinstance(value, str) else value
    if not (isinstance(pair, list | tuple) and len(pair) == 2 and all(pair)):
        raise ValueError('write it as "user:password"')
    return pair


def _store(value: Any) -> Any:
    if not (value is None or isinstance(value, str) or hasattr(value, "lock")):
        raise ValueError("give a URL such as redis://host:6379/0, or a Store")
    return value


def _sdk_credentials() -> tuple[str, SecretStr] | None:
    password = _sdk_secret("SWML_BASIC_AUTH_PASSWORD")
    return (os.environ.get("SWML_BASIC_AUTH_USER") or "signalwire", password) if password else None


def _sdk_secret(variable: str) -> SecretStr | None:
    return SecretStr(value) if (value := os.environ.get(variable)) else None


class SignalWireSettings(ServerSettings):
    """The first four default to the SDK's own environment variables."""

    basic_auth: Annotated[tuple[str, SecretStr], BeforeValidator(_credentials)] | None = Field(
        default_factory=_sdk_credentials
    )
    """What SignalWire must send with each request: `"user:password"`, or a pair."""
    secret: SecretStr | None = Field(default_factory=lambda: _sdk_secret("SIGNALWIRE_SWAIG_SECRET"))
    """Seals the state and signs the tools' tokens. Without it, each process makes up its own."""
    signing_key: SecretStr | None = Field(
        default_factory=lambda: _sdk_secret("SIGNALWIRE_SIGNING_KEY")
    )
    """The project's signing key. With it, a fetch of the SWML needs a valid signature."""
    public_url: AnyHttpUrl | None = Field(
        default_factory=lambda: os.environ.get("SWML_PROXY_URL_BASE") or None,
        validate_default=True,
    )
    """Where SignalWire reaches this server, without the route."""
    route: str = Field(default="/", pattern=r"^/[\w./-]*$")
    store: Annotated[Any, BeforeValidator(_store)] = Field(default=None, repr=False)
    """A store or its URL, such as `redis://host:6379/0`. Replicas must share one."""
    deadline: PositiveFloat = 100.0
    """Seconds in which a webhook is answered, done or not. SignalWire waits for 120."""
    drain_timeout: PositiveFloat = 110.0
    """Above `deadline`, so that every webhook under way at SIGTERM gets its answer."""
    max_call_seconds: PositiveInt = 86_400
    """How long a call's tokens and stored state last."""
    params: dict[str, Any] = Field(default_factory=dict)
    """The `ai` verb's `params`, such as `ai_model`."""
    languages: list[dict[str, Any]] = Field(default_factory=list)
    """The `ai` verb's `languages`, each with a `name`, a `code` and a `voice`."""
    chat_batches: Literal["together", "one_by_one"] = "together"
    """How `chat` sends the webhooks of one batch. SignalWire does not say which it does."""
