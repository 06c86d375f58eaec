"""Retell signs nothing on this socket, so its URL holds a secret."""

import hmac

from starlette.requests import HTTPConnection

from toolspan.adapter.serving import Endpoint
from toolspan_relay.connection import REFUSED, BadFrame, Connection
from toolspan_relay.retell.call import RetellCall
from toolspan_relay.server import RelayServer


class RetellServer(RelayServer):
    socket_path = "/llm/{token_and_call:path}"
    call_type = RetellCall

    def endpoint(self) -> Endpoint:
        return Endpoint("/llm/<token>" if self.settings.secret else "/llm", is_websocket=True)

    def verify(self, request: HTTPConnection, body: bytes) -> None:
        token = request.path_params["token_and_call"].rpartition("/")[0]
        if not hmac.compare_digest(token.encode(), self.settings.secret.encode()):
            raise ValueError("Its URL lacks the token. Give Retell wss://<host>/llm/<token>.")

    async def find_key(self, connection: Connection) -> str:
        if not (call_id := connection.socket.path_params["token_and_call"].rpartition("/")[2]):
            raise BadFrame("The URL must end with the call's id.", REFUSED)
        config = {"auto_reconnect": True, "call_details": True}
        connection.post({"response_type": "config", "config": config})
        return str(call_id)
