"""An `AgentBase` whose requests run an app. It overrides private methods of the SDK."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property, partial
from typing import Any

from fastapi import FastAPI, Request, Response

from toolspan.adapter import Plan, Store
from toolspan.adapter.helpers import new_id
from toolspan.adapter.serving import LoopbackGuard
from toolspan_signalwire.answers import Answers, plain_answer
from toolspan_signalwire.asgi import Shortcut
from toolspan_signalwire.auth import JSON, GuardedAgent, error_response, token_of
from toolspan_signalwire.delivery import Delivery
from toolspan_signalwire.functions import Functions
from toolspan_signalwire.protocol import HANGUP, STARTUP, table
from toolspan_signalwire.router import WebhookRouter
from toolspan_signalwire.runtime import CallRuntime
from toolspan_signalwire.sdk import as_handler
from toolspan_signalwire.seal import Sealer
from toolspan_signalwire.settings import SignalWireSettings
from toolspan_signalwire.swml import begin_with, declare, startup_hook_reply
from toolspan_signalwire.templates import original_json

log = logging.getLogger("toolspan")

_BAD_TOKEN = plain_answer(
    "The tool did not run: its security token is missing, invalid or expired."
)
SWML_SECONDS = 3.0  # SignalWire gives up on the SWML after about 5.


class WebhookAgent(GuardedAgent):
    """Serves the SWML, and hands the app's webhooks to the `WebhookRouter`."""

    needs_startup_hook = False
    """Whether the platform must call the hook even if the SWML holds all of the app's opening."""

    def __init__(self, plan: Plan, settings: SignalWireSettings, store: Store) -> None:
        self.plan = plan
        secret = settings.secret.get_secret_value() if settings.secret else new_id() + new_id()
        super().__init__(plan.entry.name, settings, secret)
        functions, sealer = Functions(plan, plan.varying_tools()), Sealer(secret)
        new_runtime = partial(CallRuntime, plan, functions, self._first_voice)
        self.answers, self._functions = Answers(store, plan.entry.name, settings), functions
        self.router = WebhookRouter(plan, self.answers, sealer, new_runtime)
        self.handlers = {
            name: as_handler(partial(self._handle, name))
            for name in (*functions.tool_names, STARTUP, HANGUP)
        }
        declare(self, plan, settings, functions, self.handlers)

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
        return json.dumps(startup_hook_reply(json.loads(answer), delivery.body, sets_waiting))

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
            return error_response(400, "`call` must be an object")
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
        return Response(json.dumps(document), media_type=JSON)

    async def _handle_swaig_request(self, request: Request, response: Any = None) -> Any:
        if request.method != "POST":
            return await super()._handle_swaig_request(request, Response())
        body = await self._admit(request, must_be_signed=False)
        if isinstance(body, Response):
            return body
        name = body.get("function")
        if not isinstance(name, str):
            return error_response(400, "Missing function name")
        call_id = self._call_id_for_token(name, body, token_of(request))
        if call_id and name in self.handlers:
            answer = await self.answer_webhook(Delivery(call_id, name, body, None, self._fillers))
            return Response(answer, media_type=JSON)
        if not call_id and self._needs_token(name):
            log.warning("Function %s was refused: its token is not valid for the call", name)
            return Response(_BAD_TOKEN, media_type=JSON)
        other = await super()._handle_swaig_request(request, Response())  # Added with the SDK.
        return other if isinstance(other, Response) else Response(json.dumps(other), 200, {}, JSON)

    def _needs_token(self, name: str) -> bool:
        """signalwire-agents would run a secure function that comes with no token."""
        return name in self.handlers or any(
            not isinstance(each, dict) and each.name == name and each.secure
            for each in self.define_tools()
        )
