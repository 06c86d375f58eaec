"""The `AgentBase` that `build` gives. Each of the SDK's settings takes effect, or is refused."""

import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from fastapi import Request, Response

from toolspan import ConfigError
from toolspan.adapter import Plan, Store, StoreError
from toolspan.adapter.helpers import in_thread
from toolspan_signalwire.answers import OUTCOME_UNKNOWN
from toolspan_signalwire.auth import token_of
from toolspan_signalwire.delivery import Delivery, hook_key
from toolspan_signalwire.protocol import HANGUP, STARTUP
from toolspan_signalwire.sdk import AgentBase
from toolspan_signalwire.serving import WebhookAgent
from toolspan_signalwire.settings import SignalWireSettings
from toolspan_signalwire.swml import NEEDED_PARAMS

log = logging.getLogger("toolspan")

_SETTER = re.compile("(add|clear|define|enable|register|remove|reset|set)_")
_ALLOWED = """
    add_answer_verb add_function_include add_hint add_hints add_internal_filler add_language
    add_mcp_server add_pattern_hint add_per_call_config add_post_ai_verb add_post_answer_verb
    add_pre_answer_verb add_pronunciation add_skill add_swaig_query_params clear_post_ai_verbs
    clear_post_answer_verbs clear_pre_answer_verbs clear_swaig_query_params define_tool
    define_tools enable_debug_events enable_debug_routes enable_sip_routing
    register_routing_callback register_sip_username register_swaig_function register_verb_handler
    remove_skill set_dynamic_config_callback set_function_includes set_global_data
    set_internal_fillers set_language_params set_languages set_multilingual set_native_functions
    set_param set_params set_post_prompt set_post_prompt_llm_params set_post_prompt_url
    set_prompt_llm_params set_prompt_pom set_prompt_text set_pronunciations set_semantic_gates
    set_web_hook_url
"""
_ADVICE = {
    "context": "toolspan makes a context of each Agent, so write an Agent and hand off to it.",
    "verb": "Each call's SWML is made anew, so use add_post_answer_verb or add_post_ai_verb.",
    "section": "Each call's SWML is made anew, with only a main section.",
    "document": "Each call's SWML is made anew, so there is nothing to reset.",
    "mcp": 'It would keep no state. Serve the app with backend = "mcp".',
}
_UNSUPPORTED = "toolspan does not support it yet."

# The SDK builds and renders with some of the methods that do nothing when a user calls them.
_is_internal = ContextVar("is_internal", default=False)


@contextmanager
def _internal(is_internal: bool) -> Iterator[None]:
    token = _is_internal.set(is_internal)
    try:
        yield
    finally:
        _is_internal.reset(token)


class ToolspanAgent(WebhookAgent):
    """An app as SignalWire sees it. Configure and extend it as any other `AgentBase`."""

    def __init__(self, plan: Plan, settings: SignalWireSettings, store: Store) -> None:
        self._base_prompt = ""
        self._hooks: dict[str, Callable[..., Any]] = {}
        with _internal(True):
            super().__init__(plan, settings, store)
        self._original = self  # For a per-call callback, the SDK makes a copy.

    def set_prompt_text(self, text: str) -> AgentBase:
        """Text for all agents. The SDK would drop the sections, and so the skills' prompts."""
        self._base_prompt = text
        return self

    def get_prompt(self) -> str | list[dict[str, Any]]:
        """What comes before the active agent's instructions."""
        if sections := self.pom.to_dict() if self.pom else []:
            return [{"body": self._base_prompt}, *sections] if self._base_prompt else sections
        return self._base_prompt or "Follow the instructions of the current step."

    def set_param(self, key: str, value: Any) -> Any:
        return self.set_params({key: value})

    def set_params(self, params: dict[str, Any]) -> Any:
        for key in NEEDED_PARAMS:
            if params and params.get(key, True) not in (True, "true"):
                raise ConfigError(f"{key} must stay on: toolspan needs it to run a tool only once.")
        return super().set_params(params)

    def define_tool(
        self, name: str, description: str, parameters: Any, handler: Any, *args: Any, **options: Any
    ) -> Any:
        """Add a function of the SDK's kind. `on_call_start` and `on_call_end` come through here."""
        if _is_internal.get() or name not in self.handlers:
            return super().define_tool(name, description, parameters, handler, *args, **options)
        is_free_hook = name in {STARTUP, HANGUP} - self._hooks.keys() and self is self._original
        if not is_free_hook or args or options:
            raise _taken(name)
        self._hooks[name] = handler
        self.needs_startup_hook |= name == STARTUP
        return self

    def register_swaig_function(self, function_dict: dict[str, Any]) -> Any:
        if (name := function_dict.get("function")) in self.handlers:
            raise _taken(name)
        return super().register_swaig_function(function_dict)

    async def answer_webhook(self, delivery: Delivery) -> str:
        """The app's reply, joined with that of the SDK's start or end callbacks."""
        answer = await super().answer_webhook(delivery)
        if not (hook := self._hooks.get(delivery.function)):
            return answer

        async def run(key: str) -> str:
            try:
                result: Any = await in_thread(hook, {}, delivery.body) or {}
                return json.dumps(result if isinstance(result, dict) else result.to_dict())
            except Exception:
                log.exception("The agent's own %s failed", delivery.function)
                return "{}"

        try:
            given = await self.answers.once([delivery.carried_key()], run)
        except StoreError:  # The SDK alone needs no store, so an outage must not lose a callback.
            given = await run("")
        ours, theirs = json.loads(answer), {} if given == OUTCOME_UNKNOWN else json.loads(given)
        actions = [*ours.get("action", ()), *(theirs.get("action") or ())]
        return json.dumps(ours | theirs | {"action": actions})

    async def _handle_post_prompt_request(self, request: Request) -> Any:
        """Give a summary to `on_summary` once. Its token names the call, and proves who sent it."""
        handle = partial(super()._handle_post_prompt_request, request)
        body = await self._admit(request, must_be_signed=False)
        if isinstance(body, Response):
            return body
        call_id = self._call_id_for_token("post_prompt", body, token_of(request))
        if not call_id or body.get("action") == "fetch_conversation":  # That one only reads.
            return await handle()
        given: list[Any] = []

        async def run(key: str) -> str:
            given.append(await handle())
            if getattr(given[0], "status_code", 200) >= 400:  # It did not reach `on_summary`.
                await self.answers.store.delete(self.answers.names(key)[0])
            return "{}"

        key = hook_key(call_id, "post_prompt", token_of(request), str(body.get("action")))
        try:
            await self.answers.once([key], run)
        except StoreError:  # As for the other callbacks, an outage must not lose it.
            return given[0] if given else await handle()
        return given[0] if given else {"success": True}

    def _render_swml(self, *args: Any, **kwargs: Any) -> str:
        with _internal(True):
            return super()._render_swml(*args, **kwargs)

    def set_dynamic_config_callback(self, callback: Any) -> Any:
        """The SDK runs the callback while it renders, and the refusals must still apply to it."""
        return super().set_dynamic_config_callback(callback and _internal(False)(callback))

    def add_per_call_config(self, callback: Callable[..., None]) -> Any:
        return super().add_per_call_config(_internal(False)(callback))


def _taken(name: str) -> ConfigError:
    """The SDK's own error says "already exists", which makes it skip a skill in silence."""
    if name in (STARTUP, HANGUP):
        return ConfigError(f"Set {name} once, on the built agent itself, and with no options.")
    return ConfigError(f"The app has a function named {name!r}. Give its tool another name=.")


def _refusing(name: str) -> Callable[..., Any]:
    advice = next((text for word, text in _ADVICE.items() if word in name), _UNSUPPORTED)

    def refuse(self: AgentBase, *args: Any, **kwargs: Any) -> Any:
        if not _is_internal.get():
            raise ConfigError(f"{name} does not work on an agent that toolspan built. {advice}")
        return getattr(AgentBase, name)(self, *args, **kwargs)

    return refuse


for _name in set(dir(AgentBase)).difference(_ALLOWED.split()):
    if _SETTER.match(_name):
        setattr(ToolspanAgent, _name, _refusing(_name))
