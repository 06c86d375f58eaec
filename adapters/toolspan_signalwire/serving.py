"""An `AgentBase` whose requests run an app. It and its subclass use the SDK's private names."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property, partial
from typing import Any
from urllib.parse import quote, unquote

from fastapi import FastAPI, Request, Response

from toolspan.adapter import Plan, Store
from toolspan.adapter.helpers import new_id
from toolspan.adapter.serving import LoopbackGuard
from toolspan_signalwire.answers import Answers, plain_answer
from toolspan_signalwire.asgi import Shortcut
from toolspan_signalwire.call_log import table
from toolspan_signalwire.delivery import HANGUP, STARTUP, Delivery
from toolspan_signalwire.functions import Functions
from toolspan_signalwire.router import WebhookRouter
from toolspan_signalwire.runtime import CallRuntime
from toolspan_signalwire.sdk import AgentBase, as_handler, has_signature, is_signed, signing_options
from toolspan_signalwire.seal import Sealer
from toolspan_signalwire.settings import SignalWireSettings
from toolspan_signalwire.swml import begin_with, declare, for_the_hook
from toolspan_signalwire.templates import original_json

log = logging.getLogger("toolspan")

_JSON = "application/json"
_BAD_TOKEN = plain_answer(
    "The tool did not run: its security token is missing, invalid or expired."
)
SWML_SECONDS = 3.0  # SignalWire gives up on the SWML after about 5.


class WebhookAgent(AgentBase):
    """Checks each request, and hands those for the app to the `WebhookRouter`."""

    needs_startup_hook = False
    """Whether the platform must call the hook even if the SWML holds all of the app's opening."""

    def __init__(self, plan: Plan, settings: SignalWireSettings, store: Store) -> None:
        self.plan, self.settings = plan, settings
        secret = settings.secret.get_secret_value() if settings.secret else new_id() + new_id()
        auth = settings.basic_auth
        key = settings.signing_key.get_secret_value() if settings.signing_key else None
        super().__init__(
            plan.entry.name,
            route=settings.route,
            host=settings.host,
            port=settings.port,
            basic_auth=(auth[0], auth[1].get_secret_value()) if auth else ("signalwire", new_id()),
            token_expiry_secs=settings.max_call_seconds,
            **signing_options(key),
        )
        self._session_manager.secret_key = secret  # signalwire-agents has no argument for it.
        self.manual_set_proxy_url(str(settings.public_url or ""))
        functions, sealer = Functions(plan, plan.varying_tools()), Sealer(secret)
        new_runtime = partial(CallRuntime, plan, functions, self._first_voice)
        self.answers, self._functions = Answers(store, plan.entry.name, settings), functions
        self.router = WebhookRouter(plan, self.answers, sealer, new_runtime)
        self.handlers = {
            name: as_handler(partial(self._handle, name))
            for name in (*functions.tool_names, STARTUP, HANGUP)
        }
        declare(self, plan, settings, functions, self.handlers)

    def manual_set_proxy_url(self, proxy_url: str) -> Any:
        """Set `public_url`. The SDK alone would forget it at the next request."""
        self._public_url = proxy_url.rstrip("/")
        if proxy_url:
            self._proxy_url_base_from_env = True
        return super().manual_set_proxy_url(proxy_url)

    def _first_voice(self) -> str | None:
        """The voice that a call begins with, in the form that `add_language` takes apart."""
        language: dict[str, str] = next(iter(self._languages), {})
        voice = ".".join(filter(None, [language.get("engine"), language.get("voice")]))
        return voice and ":".join(filter(None, [voice, language.get("model")]))

    @property
    def _fillers(self) -> set[str]:
        """What the platform says only to fill a pause, for a tool or for a language."""
        kinds = ("fillers", "speech_fillers", "function_fillers")
        lists = (language.get(kind) or () for language in self._languages for kind in kinds)
        return self._functions.fillers | {str(line).strip() for lines in lists for line in lines}

    def get_app(self) -> FastAPI:
        """The SDK's app, with a shortcut for SignalWire's own requests, and a clean shutdown."""
        return self._asgi_app

    @cached_property
    def _asgi_app(self) -> FastAPI:
        app = super().get_app()
        app.router.lifespan_context = self._lifespan
        routes = {
            self.route: self._handle_root_request,
            f"{self.route}/swaig": self._handle_swaig_request,
        }
        ready = self.router.is_ready
        app.add_middleware(Shortcut, routes=routes, is_ready=ready, tls=self.ssl_enabled)
        app.add_middleware(LoopbackGuard, self.settings, authenticated=True)
        return app

    def serve(self, *args: Any, **kwargs: Any) -> None:
        """Serve as the SDK does, but with the app of `get_app`."""
        self.get_app()
        super().serve(*args, **kwargs)

    def on_function_call(
        self, name: str, args: dict[str, Any], raw_data: dict[str, Any] | None = None
    ) -> Any:
        """For `swaig-test` and serverless hosts. The SDK's argument check would set up logging."""
        if handler := self.handlers.get(name):
            return handler(args, raw_data)
        args = json.loads(original_json(json.dumps(args)))  # It may copy one of the app's results.
        return super().on_function_call(name, args, raw_data)

    async def _handle(self, name: str, args: Any, body: dict[str, Any] | None) -> Any:
        call_id = str((body or {}).get("call_id") or new_id())
        delivery = Delivery(call_id, name, body or {}, args, self._fillers)
        return json.loads(await self.answer_webhook(delivery))

    async def answer_webhook(self, delivery: Delivery) -> str:
        """The reply to a webhook, as JSON."""
        answer = await self.router.answer(delivery)
        if delivery.function != STARTUP:
            return answer
        sets_waiting = "wait_for_user" in self._params
        return json.dumps(for_the_hook(json.loads(answer), delivery.body, sets_waiting))

    @asynccontextmanager
    async def _lifespan(self, app: FastAPI) -> AsyncIterator[None]:
        await self.plan.warm_up()
        yield
        try:
            await asyncio.wait_for(self.router.drain(), self.settings.drain_timeout)
        except TimeoutError:
            log.error("Tools were still running at shutdown")

    async def _handle_root_request(self, request: Request) -> Response:
        """Render the SWML, and start the conversation first if the request names a call."""
        began = time.monotonic()
        body = await self._admit(request, must_be_signed=True)
        if isinstance(body, Response):
            return body
        if not isinstance(body.get("call", {}), dict):
            return _error(400, "`call` must be an object")
        rendered = await super()._handle_root_request(request)
        query = request.query_params
        call_id = body.get("call_id") or table(body, "call").get("call_id") or query.get("call_id")
        if rendered.status_code != 200 or not (call_id and isinstance(call_id, str)):
            return rendered
        delivery = Delivery(call_id, STARTUP, body | {"user_id": query.get("user_id")})
        document = json.loads(bytes(rendered.body))
        seconds = SWML_SECONDS - (time.monotonic() - began)
        opening = json.loads(await self.router.answer(delivery, seconds))
        unstarted = partial(self.router.unstarted, delivery)
        begin_with(document, opening, self.needs_startup_hook, unstarted)
        return Response(json.dumps(document), media_type=_JSON)

    async def _handle_swaig_request(self, request: Request, response: Any = None) -> Any:
        if request.method != "POST":
            return await super()._handle_swaig_request(request, Response())
        body = await self._admit(request, must_be_signed=False)
        if isinstance(body, Response):
            return body
        name = body.get("function")
        if not isinstance(name, str):
            return _error(400, "Missing function name")
        call_id = self._vouched_call(name, body, token_of(request))
        if call_id and name in self.handlers:
            answer = await self.answer_webhook(Delivery(call_id, name, body, None, self._fillers))
            return Response(answer, media_type=_JSON)
        if not call_id and self._needs_token(name):
            log.warning("Function %s was refused: its token is not valid for the call", name)
            return Response(_BAD_TOKEN, media_type=_JSON)
        other = await super()._handle_swaig_request(request, Response())  # Added with the SDK.
        return other if isinstance(other, Response) else Response(json.dumps(other), 200, {}, _JSON)

    async def _admit(self, request: Request, must_be_signed: bool) -> dict[str, Any] | Response:
        """The request's body, or its refusal."""
        if not self._check_basic_auth(request):
            return _error(401, "Unauthorized", {"WWW-Authenticate": "Basic"})
        if request.method != "POST":
            return {}
        if not self._check_content_type(request):
            return _error(415, "Content-Type must be application/json")
        try:
            raw = await self._read_body_with_limit(request)
        except ValueError:
            return _error(413, "Request body too large")
        key = getattr(self, "signing_key", None)  # signalwire-agents has none.
        is_checked = key and (must_be_signed or has_signature(request.headers))
        if is_checked and not is_signed(str(key), self._url_of(request), request.headers, raw):
            log.warning("A request was refused for its signature. Check signing_key and public_url")
            return _error(403, "Invalid signature")
        try:
            body = json.loads(raw or b"{}")
        except (ValueError, RecursionError):
            body = None
        return body if isinstance(body, dict) else _error(400, "The body must be a JSON object")

    def _webhook_signature_check(self) -> Any:
        """The SDK's routes would refuse an unsigned webhook, and SignalWire signs none."""
        if not (check := super()._webhook_signature_check()):
            return None

        async def check_if_signed(request: Request, response: Response) -> None:
            is_webhook = request.url.path.rstrip("/").endswith(("/swaig", "/post_prompt"))
            if not is_webhook or has_signature(request.headers):
                await check(request, response)

        return check_if_signed

    def _serverless_signature_rejected(self, request: Any) -> bool:
        if self._path_below_route(request.path) and not has_signature(request.headers):
            return False
        return super()._serverless_signature_rejected(request)

    def _needs_token(self, name: str) -> bool:
        """signalwire-agents would run a secure function that comes with no token."""
        return name in self.handlers or any(
            not isinstance(each, dict) and each.name == name and each.secure
            for each in self.define_tools()
        )

    def _vouched_call(self, name: str, body: dict[str, Any], token: str) -> str | None:
        """The call that the token was made for. A chat's tokens name its conversation instead."""
        # The public check knows only today's functions, and a call that 0.1.0 began has others.
        for id in (body.get("call_id"), body.get("conversation_id")):
            if id and self._session_manager.validate_tool_token(name, token, id):
                return str(id)
        return None

    def _url_of(self, request: Request) -> str:
        url = request.url
        if not self._public_url:
            return str(url)
        return f"{self._public_url}{url.path}{'?' * bool(url.query)}{url.query}"

    def _check_basic_auth(self, request: Request) -> bool:
        is_open = self.settings.hosting_authenticates and not self.settings.basic_auth
        return is_open or super()._check_basic_auth(request)

    def _get_base_url(self, include_auth: bool = True) -> str:
        """The SDK puts credentials in URLs unquoted, where a `/` or `#` would break them."""
        url = super()._get_base_url(include_auth=False)
        credentials = ":".join(quote(each, safe="") for each in self.get_basic_auth_credentials())
        return url.replace("://", f"://{credentials}@", 1) if include_auth else url


def token_of(request: Request) -> str:
    """The URL's token. `request.query_params` would take longer than checking it does."""
    query: bytes = request.scope["query_string"]
    return unquote(query.partition(b"__token=")[2].partition(b"&")[0].decode("latin-1"))


def _error(status: int, text: str, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps({"error": text}), status, headers, _JSON)
