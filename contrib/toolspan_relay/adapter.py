"""The base adapter. Each vendor sets `server_type` and `stand_in_type`."""

import secrets
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, ClassVar, TypeVar

from pydantic import SecretStr

from toolspan import ConfigError
from toolspan.adapter import Adapter, Caller, Driver, Emit, Finding, Plan, serve_asgi
from toolspan_relay.chat_server import listening
from toolspan_relay.server import RelayServer
from toolspan_relay.settings import RelaySettings
from toolspan_relay.standin import StandIn

S = TypeVar("S", bound=RelaySettings)

_NO_STORE = (
    "With no store, a reconnect that reaches another replica or a restarted server may start the "
    'call again, and repeat a tool. Set store = "redis://host:port/0".'
)


class RelayAdapter(Adapter[S]):
    server_type: ClassVar[type[RelayServer]]
    stand_in_type: ClassVar[type[StandIn]]
    voice_advice: ClassVar[str]
    """Where the voice is set, since no agent has options of its own."""

    def build(self, plan: Plan) -> RelayServer:
        plan.require_model()
        plan.checked_options([], self.voice_advice)
        settings = self.settings
        if plan.text_chat:  # A chat opens a real port, which only its own stand-in may use.
            secret = SecretStr(secrets.token_urlsafe())
            alone = {settings.secret_name: secret, "store": None, "workers": 1}
            settings = settings.model_copy(update=alone)
        settings.require_authentication(settings.secret, settings.secret_name)
        return self.server_type(plan, settings)

    def serve(self, built: RelayServer) -> None:
        serve_asgi(built, self.settings, partial(_worker_app, built.plan.rebuild), built.endpoint())

    @asynccontextmanager
    async def connect(
        self, built: RelayServer, caller: Caller, emit: Emit
    ) -> AsyncIterator[Driver]:
        async with listening(built) as address:
            platform = self.stand_in_type(built, address, caller, emit)
            await platform.dial()
            try:
                await platform.until_quiet()
                yield platform
            finally:
                await platform.hang_up()

    def check(self, plan: Plan, production: bool) -> Iterator[Finding]:
        settings = self.settings
        if production and not (settings.secret or settings.hosting_authenticates):
            variable = f"TOOLSPAN_BACKENDS__{plan.backend}__{settings.secret_name}".upper()
            yield Finding(f"Anyone who finds the server could call it. Set {variable}.", True)
        try:
            if not settings.open_store().shared and production:
                yield Finding(_NO_STORE)
        except ConfigError as error:
            yield Finding(str(error), is_error=True)


def _worker_app(rebuild: Callable[[], tuple[Any, Plan]]) -> RelayServer:
    adapter, plan = rebuild()
    built: RelayServer = adapter.build(plan)
    return built
