"""One call: the fetch of its SWML, its turns, its webhooks and their actions."""

import asyncio
import json
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import httpx

from toolspan import Model, ModelError, Outcome, ToolspanError
from toolspan.adapter import Caller, CallFinished, Emit, Ended, FunctionCall, ModelAnswered, Spoke
from toolspan.adapter.model import ModelClient, assistant_message
from toolspan_signalwire.call_log import DICTATED
from toolspan_signalwire.host import KEEP_QUIET
from toolspan_signalwire.standin.prompt import base_prompt, expanded, tool_of
from toolspan_signalwire.standin.requests import post
from toolspan_signalwire.standin.silence import Silence
from toolspan_signalwire.standin.transcript import Transcript
from toolspan_signalwire.standin.verbs import as_heard, event_of, expanded_in

log = logging.getLogger("toolspan")

_HOOKS = ("startup_hook", "hangup_hook")
SWML_WAIT_SECONDS = 5.0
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
        one_by_one: bool = False,
    ) -> None:
        self._http, self._model, self._caller, self._emit = http, model, caller, emit
        self._signing_key, self._one_by_one = signing_key, one_by_one
        self._client = ModelClient()
        self._transcript = Transcript()
        self._said: list[str] = []
        self._typed: list[str] = []
        self._context, self._step_text, self._nudge = "default", "", ""
        self._is_wiped, self._wiped_lines = False, 0
        self._ended: Ended | None = None
        self._functions: dict[str, dict[str, Any]] = {}
        self._meta_data: dict[str, dict[str, Any]] = {}
        self.global_data: dict[str, Any] = {}
        self.verbs: list[dict[str, Any]] = []
        """The SWML that replies have run and that a chat cannot show, such as an SMS."""

    async def dial(self, url: str) -> None:
        """Fetch the SWML from a URL that holds its credentials, and play the greeting."""
        caller = self._caller
        body = {
            "call": {"call_id": caller.id, "from": caller.number},
            "vars": {"userVariables": dict(caller.metadata)},
        }
        query = {"user_id": caller.user_id} if caller.user_id else {}
        fetch = post(
            self._http, str(httpx.URL(url).copy_merge_params(query)), body, self._signing_key
        )
        try:
            swml = await asyncio.wait_for(fetch, SWML_WAIT_SECONDS)
        except TimeoutError:
            raise ToolspanError(f"The SWML took over {SWML_WAIT_SECONDS:g} s.") from None
        ai = next(verb["ai"] for verb in swml["sections"]["main"] if "ai" in verb)
        swaig, self._params = ai.get("SWAIG", {}), ai.get("params", {})
        functions = [swaig["defaults"] | each for each in swaig.get("functions", ())]
        self._functions = {each["function"]: each for each in functions}
        for name, function in self._functions.items():
            self._meta_data.setdefault(self._scope(name), {}).update(function.get("meta_data", {}))
        self._prompt, self.global_data = ai["prompt"], ai.get("global_data", {})
        self._silence = Silence(self._params)
        self._enter_step()
        if greeting := self._params.get("static_greeting"):
            self._said.append(greeting)
        await self._hook("startup_hook")
        self._flush()
        await self._take_turn(asks=not self._params.get("wait_for_user"))

    async def send(self, text: str) -> None:
        """Play the caller's line, and the agent's turn."""
        self._transcript.add_caller(text)
        self._silence = Silence(self._params)
        await self._take_turn(asks=True)

    async def wait(self) -> None:
        """Play a silence, up to the next nudge or the hang-up."""
        silence, transcript = self._silence, self._transcript
        if (seconds := silence.until_nudge()) is not None:
            transcript.skipped_seconds += seconds
            transcript.log("system-log", "", action="attention_timeout")
            self._nudge = self._expanded(self._params.get("attention_timeout_prompt", ""))
            await self._take_turn(asks=True)
        if not self._ended and (seconds := silence.until_hang_up()) is not None:
            transcript.skipped_seconds += seconds
            transcript.log("system-log", "", action="session_end")  # It names no cause.
            self._ended = Ended()
            await self._take_turn(asks=False)

    async def hang_up(self) -> None:
        """End the call from the caller's side, unless the agent already has."""
        if not self._ended:
            await self._hook("hangup_hook")

    async def _take_turn(self, asks: bool) -> None:
        deferred: list[tuple[str, dict[str, Any]]] = []
        refused = 0
        try:
            while asks and not self._ended and refused < _MAX_REFUSED_BATCHES:
                offered = self._offered()
                try:
                    calls = await self._ask(offered)
                except ModelError as error:
                    if not deferred:
                        raise
                    log.warning("The model failed in its last words: %s", error)
                    calls = []  # These were only last words, and the actions after them go ahead.
                due = list(deferred)
                replies = await self._run_batch(calls, offered, deferred)
                refused = 0 if any(call.name in offered for call in calls) else refused + 1
                del deferred[: len(due)]
                self._apply(due)
                asks = any(replies) or bool(deferred) or bool(self._typed)
                self._flush()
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
        parts = [self._expanded(base_prompt(self._prompt)), self._step_text, self._nudge]
        self._nudge = ""
        system = {"role": "system", "content": "\n\n".join(filter(None, parts))}
        messages, tools = [system, *self._transcript.messages], list(map(tool_of, offered.values()))
        words, calls, began, failure = "", [], time.perf_counter(), None
        try:
            async for piece in self._client.stream(self._model, messages, tools):
                if isinstance(piece, str):
                    words += piece
                    self._emit(Spoke(piece, final=False))
                else:
                    calls.append(piece)
        except ModelError as error:
            failure = type(error).__name__
            raise
        finally:
            self._emit(ModelAnswered(self._model.name, time.perf_counter() - began, error=failure))
            if words:
                self._emit(Spoke(""))
            if words or calls:
                self._transcript.add_reply(words, calls)
        return calls

    async def _run_batch(
        self,
        calls: Sequence[FunctionCall],
        offered: dict[str, dict[str, Any]],
        deferred: list[tuple[str, dict[str, Any]]],
    ) -> list[bool]:
        """Deliver the calls. Says of each whether its result asks for speech."""

        async def run(call: FunctionCall) -> Any:
            if call.name not in offered:
                text = f"The function {call.name!r} is not available."
                self._emit(CallFinished(call, Outcome(text, is_error=True)))
                return text
            for filler in offered[call.name].get("fillers", {}).get("default", [])[:1]:
                self._speak(filler)
            reply = await post(self._http, *self._request(call.name, str(call.arguments)))
            actions = [(call.name, action) for action in reply.get("action", ())]
            (deferred.extend if reply.get("post_process") else self._apply)(actions)
            return reply.get("response", "")

        asks = []
        for group in [[call] for call in calls] if self._one_by_one else [calls]:
            for call, response in zip(group, await asyncio.gather(*map(run, group)), strict=True):
                parts = {"tool_result": response} if isinstance(response, str) else response
                self._transcript.add_result(call, self._expanded(parts.get("tool_result", "")))
                asks.append(KEEP_QUIET not in parts.get("tool_prompt", ""))
        return asks

    async def _hook(self, name: str) -> None:
        if name in self._functions:
            reply = await post(self._http, *self._request(name, "{}"))
            self._apply([(name, action) for action in reply.get("action", ())])
            if isinstance(text := reply.get("response"), str):
                self._transcript.add("system", self._expanded(text))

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
            "meta_data": dict(self._meta_data.get(self._scope(name), {})),
        }
        if self._params.get("swaig_post_conversation"):
            body |= self._transcript.logs()
        return self._functions[name]["web_hook_url"], body

    def _scope(self, function: str) -> str:
        return str(self._functions[function].get("meta_data_token", function))

    def _apply(self, actions: list[tuple[str, dict[str, Any]]]) -> None:
        for sender, action in actions:
            match action:
                case {"set_global_data": data}:
                    self.global_data |= data
                case {"set_meta_data": data}:
                    self._meta_data.setdefault(self._scope(sender), {}).update(data)
                case {"change_context": context}:
                    is_isolated = self._prompt["contexts"][context].get("isolated", False)
                    if is_isolated and context != self._context:
                        self._is_wiped, self._wiped_lines = True, len(self._said)
                    self._context = context
                    self._enter_step()
                case {"change_step": _}:
                    self._enter_step()
                case {"wait_for_user": waits}:
                    self._params["wait_for_user"] = waits
                case {"user_input": text}:
                    self._typed.append(text)
                case {"toggle_functions": toggles}:
                    for toggle in toggles:
                        if self._scope(toggle["function"]) == self._scope(sender):
                            self._functions[toggle["function"]]["active"] = toggle["active"]
                case {"say": text}:
                    self._said.append(text)
                case {"hangup": _}:
                    self._ended = Ended()
                case {"SWML": {"sections": {"main": verbs}}}:
                    for verb in verbs:
                        self._run_verb(expanded_in(verb, self.global_data))

    def _run_verb(self, verb: dict[str, Any]) -> None:
        if isinstance(event := event_of(verb), Ended):
            self._ended = event
        elif event:
            self._emit(event)
        else:
            self.verbs.append(verb)

    def _enter_step(self) -> None:
        """A step's text is expanded now, and not again when `global_data` changes."""
        if contexts := self._prompt.get("contexts"):
            self._step_text = self._expanded(contexts[self._context]["steps"][0]["text"])

    def _flush(self) -> None:
        """Speech waits for a batch's results, as nothing may come between those and its calls."""
        if self._is_wiped:  # Even the results of the batch that asked for it go.
            self._transcript.wipe()
            self._is_wiped = False
        for text in list(map(self._speak, self._said))[self._wiped_lines :]:
            self._transcript.messages.append(assistant_message(text))
        for text in self._typed:
            self._transcript.add("user", text)
        self._said, self._typed, self._wiped_lines = [], [], 0

    def _speak(self, text: str) -> str:
        text = self._expanded(text)
        self._emit(Spoke(as_heard(text)))
        self._transcript.log(DICTATED, text)
        return text

    def _expanded(self, text: str) -> str:
        return expanded(text, self.global_data)
