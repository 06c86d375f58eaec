"""Plays SignalWire's cloud for `chat`, from nothing but the SWML and the webhooks' replies.

It follows SignalWire's documentation, and has never been compared with a real call.
"""

import asyncio
import hmac
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import httpx

from toolspan import Model, ModelError, Outcome, ToolspanError
from toolspan.adapter import Caller, CallFinished, Emit, Ended, FunctionCall, Spoke
from toolspan.adapter.model import ChatMessage, ModelClient, assistant_message, tool_message

_HOOKS = ("startup_hook", "hangup_hook")
_TEMPLATE = re.compile(r"[$%]\{([^{}]*)\}")
_ATTEMPTS = 4
_MAX_REFUSED_BATCHES = 10  # A model may keep asking for a function that is not there.


class StandIn:
    """One phone call."""

    def __init__(
        self,
        http: httpx.AsyncClient,
        model: Model,
        caller: Caller,
        emit: Emit,
        signing_key: str | None = None,
    ) -> None:
        self._http, self._model, self._caller, self._emit = http, model, caller, emit
        self._signing_key = signing_key
        self._client = ModelClient()
        self._log: list[ChatMessage] = []
        self._said: list[str] = []
        self._context = "default"
        self._ended: Ended | None = None
        self._functions: dict[str, dict[str, Any]] = {}
        self.global_data: dict[str, Any] = {}

    async def dial(self, url: str) -> None:
        """Fetch the SWML from a URL that holds its credentials, and play the greeting."""
        caller = self._caller
        body = {
            "call": {"call_id": caller.id, "from": caller.number},
            "vars": {"userVariables": dict(caller.metadata)},
        }
        query = {"user_id": caller.user_id} if caller.user_id else {}
        swml = await self._post(str(httpx.URL(url).copy_merge_params(query)), body)
        ai = next(verb["ai"] for verb in swml["sections"]["main"] if "ai" in verb)
        swaig, self._params = ai.get("SWAIG", {}), ai.get("params", {})
        functions = [swaig["defaults"] | each for each in swaig.get("functions", ())]
        self._functions = {each["function"]: each for each in functions}
        self._prompt, self.global_data = ai["prompt"], ai.get("global_data", {})
        if greeting := self._params.get("static_greeting"):
            self._said.append(greeting)
        await self._hook("startup_hook")
        self._flush()
        await self._take_turn(asks=not self._params.get("wait_for_user"))

    async def send(self, text: str) -> None:
        """Play the caller's line, and the agent's turn."""
        self._log.append({"role": "user", "content": text})
        await self._take_turn(asks=True)

    async def hang_up(self) -> None:
        """End the call from the caller's side, unless the agent already has."""
        try:
            if not self._ended:
                await self._hook("hangup_hook")
        finally:
            await self._client.aclose()

    async def _take_turn(self, asks: bool) -> None:
        deferred: list[tuple[str, dict[str, Any]]] = []
        refused = 0
        try:
            while asks and not self._ended and refused < _MAX_REFUSED_BATCHES:
                offered = self._offered()
                try:
                    calls = await self._ask(offered)
                except ModelError:
                    if not deferred:
                        raise
                    calls = []  # These were only last words, and the actions after them go ahead.
                due = list(deferred)
                replies = await self._run_batch(calls, offered, deferred)
                refused = 0 if any(call.name in offered for call in calls) else refused + 1
                del deferred[: len(due)]
                self._apply(due)
                self._flush()
                moved = any("change_context" in action for _, action in due)
                asks = any(replies) or bool(deferred) or moved
        finally:
            self._apply(deferred)
            self._flush()
            if self._ended:
                await self._hook("hangup_hook")
                self._emit(self._ended)

    def _offered(self) -> dict[str, dict[str, Any]]:
        return {
            name: function
            for name, function in self._functions.items()
            if function.get("active", True) and name not in _HOOKS
        }

    async def _ask(self, offered: dict[str, dict[str, Any]]) -> list[FunctionCall]:
        parts = [self._prompt.get("text"), *map(_section_text, self._prompt.get("pom", ()))]
        if contexts := self._prompt.get("contexts"):
            parts.append(contexts[self._context]["steps"][0]["text"])
        system = {"role": "system", "content": self._expanded("\n\n".join(filter(None, parts)))}
        tools = [
            {"type": "function", "function": {"name": name} | _shown(function)}
            for name, function in offered.items()
        ]
        words, calls = "", []
        try:
            async for piece in self._client.stream(self._model, [system, *self._log], tools):
                if isinstance(piece, str):
                    words += piece
                    self._emit(Spoke(piece, final=False))
                else:
                    calls.append(piece)
        finally:
            if words:
                self._emit(Spoke(""))
            if words or calls:
                self._log.append(assistant_message(words, calls))
        return calls

    async def _run_batch(
        self,
        calls: Sequence[FunctionCall],
        offered: dict[str, dict[str, Any]],
        deferred: list[tuple[str, dict[str, Any]]],
    ) -> list[bool]:
        """Deliver the calls all at once. Says of each whether its result asks for speech."""

        async def run(call: FunctionCall) -> Any:
            if call.name not in offered:
                text = f"The function {call.name!r} is not available."
                self._emit(CallFinished(call, Outcome(text, is_error=True)))
                return text
            for filler in offered[call.name].get("fillers", {}).get("default", [])[:1]:
                self._speak(filler)
            reply = await self._post(*self._request(call.name, str(call.arguments)))
            actions = [(call.name, action) for action in reply.get("action", ())]
            (deferred.extend if reply.get("post_process") else self._apply)(actions)
            return reply.get("response", "")

        responses = await asyncio.gather(*map(run, calls))
        for call, response in zip(calls, responses, strict=True):
            text = response if isinstance(response, str) else response["tool_result"]
            self._log.append(tool_message(call.id, self._expanded(text)))
        return [isinstance(response, str) for response in responses]

    async def _hook(self, name: str) -> None:
        if name in self._functions:
            reply = await self._post(*self._request(name, "{}"))
            self._apply([(name, action) for action in reply.get("action", ())])
            if isinstance(text := reply.get("response"), str):
                self._log.append({"role": "system", "content": self._expanded(text)})

    def _request(self, name: str, raw: str) -> tuple[str, dict[str, Any]]:
        argument: dict[str, Any] = {"raw": raw, "parsed": []}
        with suppress(ValueError, RecursionError):
            argument["parsed"] = [json.loads(raw)]
        body: dict[str, Any] = {
            "function": name,
            "argument": argument,
            "call_id": self._caller.id,
            "caller_id_num": self._caller.number,
            "conversation_type": "voice",
            "global_data": dict(self.global_data),
        }
        if self._params.get("swaig_post_conversation"):
            body["call_log"] = list(self._log)
        return self._functions[name]["web_hook_url"], body

    async def _post(self, url: str, body: dict[str, Any]) -> Any:
        content, headers = json.dumps(body), {"Content-Type": "application/json"}
        if self._signing_key:
            signed = f"{httpx.URL(url).copy_with(userinfo=b'')}{content}".encode()
            signature = hmac.new(self._signing_key.encode(), signed, "sha1").hexdigest()
            headers["X-SignalWire-Signature"] = signature
        for _ in range(_ATTEMPTS):
            response = await self._http.post(url, content=content, headers=headers)
            if not response.is_server_error:
                break
        if not response.is_success:
            raise ToolspanError(f"The agent answered HTTP {response.status_code}: {response.text}")
        return response.json()

    def _apply(self, actions: list[tuple[str, dict[str, Any]]]) -> None:
        for sender, action in actions:
            match action:
                case {"set_global_data": data}:
                    self.global_data |= data
                case {"change_context": context}:
                    self._context = context
                case {"toggle_functions": toggles}:
                    scope = self._functions[sender].get("meta_data_token", sender)
                    for toggle in toggles:
                        function = self._functions[toggle["function"]]
                        if function.get("meta_data_token", toggle["function"]) == scope:
                            function["active"] = toggle["active"]
                case {"say": text}:
                    self._said.append(text)
                case {"hangup": _}:
                    self._ended = Ended()
                case {"SWML": {"sections": {"main": [{"connect": {"to": number}}]}}}:
                    self._ended = Ended(number)

    def _flush(self) -> None:
        """Speech waits for a batch's results, as nothing may come between those and its calls."""
        for text in self._said:
            self._log.append(assistant_message(self._speak(text)))
        self._said = []

    def _speak(self, text: str) -> str:
        text = self._expanded(text)
        self._emit(Spoke(text.replace("\u2060", "")))  # A word joiner makes no sound.
        return text

    def _expanded(self, text: str) -> str:
        """Expanded twice over, as the documentation does not say that a value is left alone."""

        def value(template: re.Match[str]) -> str:
            root: Any = {"global_data": self.global_data}
            path = template[1].split(".")
            return str(
                reduce(lambda at, key: at.get(key, "") if type(at) is dict else "", path, root)
            )

        return _TEMPLATE.sub(value, _TEMPLATE.sub(value, text))


def _section_text(section: dict[str, Any]) -> str:
    lines = [section.get("title"), section.get("body"), *section.get("bullets", ())]
    return "\n".join(filter(None, [*lines, *map(_section_text, section.get("subsections", ()))]))


def _shown(function: dict[str, Any]) -> dict[str, Any]:
    return {key: function[key] for key in ("description", "parameters") if key in function}
