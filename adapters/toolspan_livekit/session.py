"""The `AgentSession` of one conversation, and the options of it and of its agents."""

from collections.abc import AsyncIterable, AsyncIterator, Mapping
from functools import partial
from typing import Any

from livekit import agents
from livekit.agents import APIConnectOptions, inference, llm
from livekit.agents.stt import STT
from livekit.agents.voice.agent_session import SessionConnectOptions

from toolspan.adapter import Plan
from toolspan.adapter.helpers import Pronouncer
from toolspan_livekit.settings import AgentOptions, LiveKitSettings, instantiate


class NativeSession(agents.AgentSession[Any]):
    """An `AgentSession` that shares its `userdata` with the conversation."""

    def __init__(self, runtime: Any, plan: Plan, settings: LiveKitSettings, model: Any) -> None:
        self.runtime = runtime
        """Where the app's tools, which all conversations share, find this one."""
        options = ({} if plan.text_chat else settings.parts()) | settings.session_options
        turns = {} if plan.text_chat else settings.turns()
        turns |= {key: instantiate(each) for key, each in options.pop("turn_handling", {}).items()}
        listens = "stt" in options or (
            not plan.text_chat and is_provided_elsewhere(plan, "stt", model)
        )
        if "turn_detection" not in turns:
            turns["turn_detection"] = _detector(model, listens)
        # Both of LiveKit's own defaults can send audio to its cloud.
        turns["interruption"] = {"mode": "vad", **turns.get("interruption", {})}
        connection: dict[str, Any] = {"timeout": settings.model_timeout}
        if plan.text_chat:  # A test should see a failure at once.
            connection["max_retry"] = 0
        defaults: dict[str, Any] = {
            "llm": model,
            "turn_handling": turns,
            "conn_options": SessionConnectOptions(llm_conn_options=APIConnectOptions(**connection)),
            "max_tool_steps": plan.app_spec.max_tool_steps,
            **({} if listens else {"vad": None}),
        }
        super().__init__(**defaults | options)
        # Added afterwards, so that LiveKit's defaults and the session's own options stay.
        if hints := plan.app_spec.hints:
            self.update_options(keyterms=[*self.keyterms, *hints])
        if words := plan.app_spec.pronounce:
            transforms = self.options.tts_text_transforms or ()
            self.options.tts_text_transforms = [*transforms, partial(pronounced, words)]

    @property
    def userdata(self) -> Any:
        return self.runtime.live.userdata

    @userdata.setter
    def userdata(self, value: Any) -> None:
        self.runtime.live.userdata = value


def is_provided_elsewhere(plan: Plan, part: str, model: Any) -> bool:
    """Whether the job of `stt` or `tts` is done by a realtime model or by some agent's own part."""
    own = [plan.options_of(name, each.sample) for name, each in plan.agents.items()]
    models = [model, *(options.get("llm") for options in own)]
    is_realtime = any(isinstance(each, llm.RealtimeModel) for each in models)
    return is_realtime or any(options.get(part) for options in own)


def takes_hints(listener: STT[Any] | None) -> bool:
    """Whether this speech recognition listens for key terms."""
    return listener is not None and listener.capabilities.keyterms


async def pronounced(words: Mapping[str, str], chunks: AsyncIterable[str]) -> AsyncIterator[str]:
    """A text transform. LiveKit's own `replace` would find "Al" in "also" too."""
    pronouncer = Pronouncer(words)
    async for chunk in chunks:
        if spoken := pronouncer.feed(chunk):
            yield spoken
    if rest := pronouncer.feed("", final=True):
        yield rest


def agent_options(
    given: Mapping[str, Any], model: Any, settings: LiveKitSettings
) -> dict[str, Any]:
    """Arguments for the native agent of one that has these options and this model."""
    options = AgentOptions.model_validate(given)
    turns = options.turns()
    shared = settings.turn_handling | settings.session_options.get("turn_handling", {})
    if _detects_turns(model) and "turn_detection" not in shared:
        turns.setdefault("turn_detection", "realtime_llm")
    return options.parts() | {"turn_handling": turns}


def _detector(model: Any, listens: bool) -> Any:
    if _detects_turns(model):
        return "realtime_llm"
    return inference.TurnDetector(version="v1-mini") if listens else "manual"


def _detects_turns(model: Any) -> bool:
    return isinstance(model, llm.RealtimeModel) and model.capabilities.turn_detection
