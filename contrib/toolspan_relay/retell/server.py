"""Retell signs nothing on this socket, so its URL holds a secret."""

import hmac
import re
from typing import ClassVar

from pydantic import SecretStr, field_validator
from starlette.requests import HTTPConnection

from toolspan.adapter.serving import Endpoint
from toolspan_relay.line import REFUSED, BadFrame, Line
from toolspan_relay.retell.call import RetellCall
from toolspan_relay.server import RelayServer
from toolspan_relay.settings import RelaySettings


class RetellSettings(RelaySettings):
    """The `[backends.retell]` table."""

    secret_name: ClassVar[str] = "token"

    token: SecretStr | None = None
    """Retell is given the URL `wss://<host>/llm/<token>`."""

    @field_validator("token")
    @classmethod
    def _fits_a_url(cls, token: SecretStr | None) -> SecretStr | None:
        if token is not None and not re.fullmatch(r"[\w-]{16,}", token.get_secret_value(), re.A):
            raise ValueError("use at least 16 letters or digits, as from `openssl rand -hex 16`")
        return token


class RetellServer(RelayServer):
    socket_path = "/llm/{token_and_call:path}"
    call_type = RetellCall

    def endpoint(self) -> Endpoint:
        return Endpoint("/llm/<token>" if self.settings.secret else "/llm", is_websocket=True)

    def verify(self, connection: HTTPConnection, body: bytes) -> None:
        token = connection.path_params["token_and_call"].rpartition("/")[0]
        if not hmac.compare_digest(token.encode(), self.settings.secret.encode()):
            raise ValueError("Its URL lacks the token. Give Retell wss://<host>/llm/<token>.")

    async def find_key(self, line: Line) -> str:
        if not (call_id := line.socket.path_params["token_and_call"].rpartition("/")[2]):
            raise BadFrame("The URL must end with the call's id.", REFUSED)
        config = {"auto_reconnect": True, "call_details": True}
        line.post({"response_type": "config", "config": config})
        return str(call_id)
