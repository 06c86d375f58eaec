"""The `elevenlabs` backend: ElevenLabs Speech Engine."""

from toolspan_relay.adapter import RelayAdapter
from toolspan_relay.elevenlabs.server import ElevenLabsServer
from toolspan_relay.elevenlabs.settings import ElevenLabsSettings
from toolspan_relay.elevenlabs.standin import ElevenLabsStandIn


class ElevenLabsAdapter(RelayAdapter[ElevenLabsSettings]):
    Settings = ElevenLabsSettings
    server_type = ElevenLabsServer
    stand_in_type = ElevenLabsStandIn
    voice_advice = "Set the voice in the Speech Engine's own config."
