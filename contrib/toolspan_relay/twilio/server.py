"""The TwiML that starts a session and follows it, and Twilio's signatures."""

import json
import re
import time
from collections.abc import Callable
from functools import partial
from urllib.parse import urlencode

from starlette.datastructures import QueryParams
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from twilio.request_validator import RequestValidator, get_signature_algorithm
from twilio.twiml.voice_response import VoiceResponse

from toolspan.adapter import Plan
from toolspan.adapter.helpers import new_id
from toolspan.adapter.serving import Endpoint
from toolspan_relay.connection import REFUSED, BadFrame, Connection
from toolspan_relay.server import NOT_HERE, RelayServer
from toolspan_relay.twilio.call import TwilioCall
from toolspan_relay.twilio.settings import TwilioSettings

_MAX_FORM_BYTES = 64_000
_CONNECT_SECONDS = 30  # Twilio opens the first socket as soon as it has the TwiML.

_Writer = Callable[[VoiceResponse, Request, QueryParams], None]


class TwilioServer(RelayServer):
    """The webhooks keep nothing, so any replica can answer them."""

    socket_path = "/relay/{key}"
    call_type = TwilioCall
    settings: TwilioSettings

    def __init__(self, plan: Plan, settings: TwilioSettings) -> None:
        super().__init__(plan, settings)
        writers = {"/voice": self._connect, "/after/{key}": self._dial, "/briefing": self._brief}
        for path, write in writers.items():
            self.add_route(path, partial(self._answer, write), methods=["POST"])

    def endpoint(self) -> Endpoint:
        return Endpoint("/voice", public_url=self.settings.public_url or "")

    def verify(self, request: HTTPConnection, body: bytes) -> None:
        scope, headers = request.scope, request.headers
        url = self._url(request, scope["path"].removeprefix(scope.get("root_path", "")))
        if scope["type"] == "websocket":
            url = _as_websocket(url)
        query = f"?{request.url.query}" if request.url.query else ""
        signature = headers.get("x-twilio-signature", "")
        algorithm = get_signature_algorithm(headers.get("x-twilio-webhooks-signature-settings"))
        validator = RequestValidator(self.settings.secret)
        if not validator.validate(url + query, QueryParams(body), signature, algorithm):
            raise ValueError(f"Twilio did not sign {url!r}. Check auth_token and public_url.")

    async def find_key(self, connection: Connection) -> str:
        key: str = connection.socket.path_params["key"]
        # Without a shared store, only the key's age shows that the call began in another process.
        issued = re.fullmatch(r".+\.(\d{10})", key)
        is_old = issued and time.time() - int(issued[1]) > _CONNECT_SECONDS
        if is_old and key not in self.calls and not self.store.shared:
            raise BadFrame(NOT_HERE, REFUSED)
        return key

    def _url(self, request: HTTPConnection, path: str) -> str:
        """The address of one of the app's paths, as Twilio sees it."""
        scheme = "https" if request.url.is_secure else "http"
        own = f"{scheme}://{request.url.netloc}{request.scope.get('root_path', '')}"
        return (self.settings.public_url or own).rstrip("/") + path

    async def _answer(self, write: _Writer, request: Request) -> Response:
        body = b""
        async for chunk in request.stream():
            body += chunk
            if len(body) > _MAX_FORM_BYTES:
                return Response("The form is too large.", 413)
        if not self.admits(request, body):
            return Response("Forbidden", 403)
        twiml = VoiceResponse()
        write(twiml, request, QueryParams(body))
        return Response(str(twiml), media_type="application/xml")

    def _connect(self, twiml: VoiceResponse, request: Request, form: QueryParams) -> None:
        # A signature covers only the URL, so each session gets its own.
        key = f"{new_id()}.{int(time.time())}"
        hints = ",".join(hint.replace(",", " ") for hint in self.plan.app_spec.hints)
        relay = twiml.connect(action=self._url(request, f"/after/{key}")).conversation_relay(
            url=_as_websocket(self._url(request, f"/relay/{key}")),
            hints=hints or None,
            events="speaker-events",
            **{"application_reconnect": True, **self.settings.relay},
        )
        for name, value in request.query_params.items():
            relay.parameter(name=name, value=value)

    def _dial(self, twiml: VoiceResponse, request: Request, form: QueryParams) -> None:
        if isinstance(call := self.calls.get(request.path_params["key"]), TwilioCall):
            call.after_webhook_arrived.set()
            call.connection.close()  # The session is over, even if its socket has not said so yet.
            call.stop_waiting()
        match _handoff_data(form):
            case {"transferred_to": str(number), "briefing": str(briefing)}:
                url = self._url(request, f"/briefing?{urlencode({'text': briefing})}")
                dial = twiml.dial()
                put_through = dial.sip if number.startswith("sip") else dial.number
                put_through(number, url=url if briefing else None)
            case _:
                twiml.hangup()

    def _brief(self, twiml: VoiceResponse, request: Request, form: QueryParams) -> None:
        twiml.say(
            request.query_params.get("text", ""), language=self.settings.relay.get("language")
        )


def _as_websocket(url: str) -> str:
    return "ws" + url.removeprefix("http")


def _handoff_data(form: QueryParams) -> object:
    try:
        return json.loads(form.get("HandoffData", ""))
    except ValueError:  # The caller hung up, or the session failed.
        return None
