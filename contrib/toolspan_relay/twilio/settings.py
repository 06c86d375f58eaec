"""The `[backends.twilio]` table."""

import difflib
import inspect
from functools import partial
from typing import ClassVar

from pydantic import Field, SecretStr, field_validator
from twilio.twiml.voice_response import Connect

from toolspan_relay.settings import RelaySettings, secret_in

_SET_ELSEWHERE = {
    "url": "set public_url",
    "hints": "pass App(hints=)",
    "welcome_greeting": "call session.say in the first agent's on_enter",
    "events": "leave it out, as toolspan sets it",
}


class TwilioSettings(RelaySettings):
    secret_name: ClassVar[str] = "auth_token"

    auth_token: SecretStr | None = Field(
        default_factory=partial(secret_in, "TWILIO_AUTH_TOKEN"), min_length=1
    )
    """What Twilio signs its requests with."""
    public_url: str | None = Field(default=None, pattern=r"^https?://[^\s?#/][^\s?#]*$")
    """Where Twilio reaches this server. Its signatures cover that address."""
    relay: dict[str, bool | int | float | str] = Field(default_factory=dict)
    """Attributes of `<ConversationRelay>`, by their names in Twilio's Python package."""

    @field_validator("relay")
    @classmethod
    def _known_to_twilio(cls, given: dict[str, object]) -> dict[str, object]:
        parameters = inspect.signature(Connect.conversation_relay).parameters
        # The environment gives names in lower case, and a few of Twilio's are not.
        known = {name.lower(): name for name in parameters if name not in ("self", "kwargs")}
        for name in map(str.lower, given):
            if name in _SET_ELSEWHERE:
                raise ValueError(f"in place of {name!r}, {_SET_ELSEWHERE[name]}")
            if name not in known:
                nearest = known[difflib.get_close_matches(name, known, cutoff=0)[0]]
                raise ValueError(f"ConversationRelay has no {name!r}. Did you mean {nearest!r}?")
        return {known[name.lower()]: value for name, value in given.items()}
