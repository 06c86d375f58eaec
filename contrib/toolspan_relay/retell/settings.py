"""The `[backends.retell]` table."""

import re
from typing import ClassVar

from pydantic import SecretStr, field_validator

from toolspan_relay.settings import RelaySettings


class RetellSettings(RelaySettings):
    secret_name: ClassVar[str] = "token"

    token: SecretStr | None = None
    """Retell is given the URL `wss://<host>/llm/<token>`."""

    @field_validator("token")
    @classmethod
    def _fits_a_url(cls, token: SecretStr | None) -> SecretStr | None:
        if token is not None and not re.fullmatch(r"[\w-]{16,}", token.get_secret_value(), re.A):
            raise ValueError("use at least 16 letters or digits, as from `openssl rand -hex 16`")
        return token
