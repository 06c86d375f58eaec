"""The `[backends.livekit]` table, and an agent's `options={"livekit": ...}`."""

import pkgutil
from collections.abc import Callable
from typing import Annotated, Any, Literal

from livekit.agents import (
    EndpointingOptions,
    InterruptionOptions,
    PreemptiveGenerationOptions,
    UserTurnLimitOptions,
)
from livekit.agents.llm import LLM, DuplexModel, RealtimeModel, Tool, Toolset
from livekit.agents.stt import STT
from livekit.agents.tts import TTS
from livekit.agents.vad import VAD
from livekit.agents.voice.agent_session import SessionConnectOptions
from livekit.agents.voice.room_io import RoomOptions
from pydantic import (
    AliasChoices,
    Field,
    InstanceOf,
    PlainValidator,
    PositiveInt,
    SecretStr,
    ValidationInfo,
    field_validator,
)
from typing_extensions import TypedDict

from toolspan.adapter import ModelSettings, Settings

_HOSTED = "provider/model"
_Filter = Literal["filter_markdown", "filter_emoji"]

_SET_ELSEWHERE = {
    "llm": "the llm setting",
    "userdata": "App(userdata=)",
    "max_tool_steps": "App(max_tool_steps=)",
}


def _native_part(kind: type, *names: str, also: tuple[type, ...] = ()) -> PlainValidator:
    """Accepts one of the names, a native object, or a function that makes one."""

    def validate(value: Any) -> Any:
        if isinstance(value, str) and ":" in value and "/" not in value:
            try:
                value = pkgutil.resolve_name(value)
            except (ImportError, AttributeError) as error:
                raise ValueError(f"cannot be imported: {error}") from None
        if isinstance(value, str):
            if (_HOSTED if "/" in value else value) in names:
                return value
        elif value is None or isinstance(value, (kind, *also)) or callable(value):
            return value
        choices = "".join(f'"{name}", ' for name in names)
        raise ValueError(
            f"takes {choices}LiveKit's {kind.__name__}, a function that makes one, or the "
            '"module:name" of either'
        )

    return PlainValidator(validate)


def _native_tool(value: Any) -> Any:
    if not isinstance(value, Tool | Toolset):
        raise ValueError("takes LiveKit's own tools. Give any other to an Agent")
    return value


def instantiate(source: Any) -> Any:
    """What a setting stands for in one conversation."""
    return source() if callable(source) else source


class _AnyTurnHandling(TypedDict, total=False):
    turn_detection: Annotated[Any, _native_part(object, "stt", "vad", "manual", "realtime_llm")]
    endpointing: EndpointingOptions
    preemptive_generation: PreemptiveGenerationOptions


class _AgentInterruption(TypedDict, total=False):
    enabled: bool
    mode: Literal["adaptive", "vad"]


class AgentTurnHandling(_AnyTurnHandling, total=False):
    """The part of `TurnHandlingOptions` that LiveKit reads from an agent."""

    interruption: _AgentInterruption


class TurnHandling(_AnyTurnHandling, total=False):
    """LiveKit's `TurnHandlingOptions`, in a form that catches a misspelt key."""

    interruption: InterruptionOptions
    user_turn_limit: UserTurnLimitOptions


class _SttContext(TypedDict, total=False):
    keyterms: list[str]
    keyterm_detection: dict[str, Any]
    forward_chat_context: bool


class _SessionOptions(Settings):
    """Arguments of `AgentSession`, which checks none of them. Only those given are passed on."""

    stt: InstanceOf[STT[Any]] | str | None = None
    tts: InstanceOf[TTS[Any]] | str | None = None
    vad: InstanceOf[VAD] | None = None
    turn_handling: TurnHandling = Field(default_factory=TurnHandling)
    tools: list[Annotated[Any, PlainValidator(_native_tool)]] = Field(default=[])
    tool_handling: dict[str, Any] = Field(default={})
    mcp_servers: list[Any] | None = None
    stt_context_options: _SttContext = Field(default_factory=_SttContext)
    keyterms_options: _SttContext = Field(default_factory=_SttContext)
    transcription_timeout: float | None = None
    ivr_detection: bool = False
    expressive: bool | dict[str, Any] = False
    tts_text_transforms: list[_Filter | Callable[..., Any]] | None = None
    use_tts_aligned_transcript: bool = False
    video_sampler: Callable[..., Any] | None = None
    min_consecutive_speech_delay: float = 0
    aec_warmup_duration: float | None = None
    user_away_timeout: float | None = None
    conn_options: InstanceOf[SessionConnectOptions] = Field(default_factory=SessionConnectOptions)
    session_close_transcript_timeout: float = 0


class Pipeline(Settings):
    """What listens, thinks and speaks."""

    llm: Annotated[
        Any,
        _native_part(LLM, _HOSTED, also=(RealtimeModel, DuplexModel)),
        Field(validation_alias=AliasChoices("llm", "model")),
    ] = None
    stt: Annotated[Any, _native_part(STT, _HOSTED)] = None
    tts: Annotated[Any, _native_part(TTS, _HOSTED)] = None
    vad: Annotated[Any, _native_part(VAD)] = None
    turn_handling: Any

    def parts(self) -> dict[str, Any]:
        """The audio parts that are set, as arguments for a native session or agent."""
        parts = {"stt": self.stt, "tts": self.tts, "vad": self.vad}
        return {key: instantiate(part) for key, part in parts.items() if part}

    def turns(self) -> dict[str, Any]:
        """`turn_handling` for one conversation."""
        return {key: instantiate(value) for key, value in self.turn_handling.items()}


class AgentOptions(Pipeline):
    """What one agent may have of its own."""

    turn_handling: AgentTurnHandling = Field(default_factory=AgentTurnHandling)


class LiveKitSettings(Pipeline, ModelSettings):
    """The worker and its sessions."""

    turn_handling: TurnHandling = Field(default_factory=TurnHandling)
    url: str | None = None
    api_key: SecretStr | None = None
    api_secret: SecretStr | None = None
    agent_name: str = ""
    """With a name, the worker takes only the calls that are dispatched to it."""
    host: str = "127.0.0.1"
    port: int = Field(default=8081, ge=0, le=65535)
    """Where the health check listens. Calls do not come in there."""
    drain_timeout: PositiveInt = 1800
    """Seconds from SIGTERM until the process is gone. Live calls may finish meanwhile."""
    sip_trunk_id: str | None = None
    """The outbound trunk on which a warm transfer dials."""
    record: bool = False
    """Upload audio, transcripts and traces to LiveKit Cloud."""
    room_options: Annotated[Any, _native_part(RoomOptions)] = None
    session_options: dict[str, Any] = Field(default={})
    """More arguments for `AgentSession`."""
    server_options: dict[str, Any] = Field(default={})
    """More arguments for `AgentServer`."""

    @field_validator("session_options")
    @classmethod
    def _only_what_takes_effect(
        cls, options: dict[str, Any], info: ValidationInfo
    ) -> dict[str, Any]:
        if key := min(options.keys() - _SessionOptions.model_fields, default=None):
            if key in _SET_ELSEWHERE:
                raise ValueError(f"{key!r} would have no effect. Use {_SET_ELSEWHERE[key]}.")
            allowed = ", ".join(sorted(_SessionOptions.model_fields))
            raise ValueError(f"{key!r} would have no effect. It takes {allowed}.")
        if twice := [
            part for part in ("stt", "tts", "vad") if part in options and info.data.get(part)
        ]:
            raise ValueError(f"{twice[0]!r} is also a setting. Give only one of the two.")
        checked = _SessionOptions.model_validate(options)
        return {key: getattr(checked, key) for key in options}
