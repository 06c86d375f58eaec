"""The `twilio`, `elevenlabs` and `retell` backends.

Each of these platforms hears and speaks, and relays text to our server over a WebSocket. The
modules here are what they share, and each subpackage is one vendor's protocol.
"""

from toolspan.backends import Backend, Capabilities, hookimpl

_SHARED = Capabilities(
    handoff="emulated",
    batches="emulated",
    step_control="emulated",
    say="emulated",
    generate_reply="emulated",
    filler="emulated",
    interruption="emulated",
    agent_model="emulated",
    live_state="native",
    history_limit="emulated",
    pronounce="emulated",
)
ELEVENLABS = _SHARED._replace(end="emulated")
TWILIO = _SHARED._replace(
    greeting="emulated",
    end="native",
    transfer="native",
    warm_transfer="native",
    uninterruptible="native",
    speak_up="emulated",
    idle="emulated",
    hints="native",
)
RETELL = _SHARED._replace(
    greeting="native",
    end="native",
    transfer="native",
    uninterruptible="native",
    events="native",
    speak_up="emulated",
    idle="emulated",
)


@hookimpl
def toolspan_backends() -> list[Backend]:
    return [
        _backend("twilio", "TwilioAdapter", TWILIO, "twilio"),
        _backend("elevenlabs", "ElevenLabsAdapter", ELEVENLABS, "elevenlabs"),
        # Retell's SDK has nothing for this socket. It is listed so that the backend counts as
        # installed only where Retell is used.
        _backend("retell", "RetellAdapter", RETELL, "retell-sdk"),
    ]


def _backend(name: str, adapter: str, capabilities: Capabilities, sdk: str) -> Backend:
    path, server = f"toolspan_relay.{name}:{adapter}", ["starlette", "uvicorn", "websockets"]
    return Backend(name, path, capabilities, sdk=[sdk], extra=name, requires=server)
