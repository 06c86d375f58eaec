"""The `retell` backend: Retell's custom LLM."""

from toolspan_relay.adapter import RelayAdapter
from toolspan_relay.retell.call import UpdateAgent
from toolspan_relay.retell.server import RetellServer
from toolspan_relay.retell.settings import RetellSettings
from toolspan_relay.retell.standin import RetellStandIn

__all__ = ["RetellAdapter", "UpdateAgent"]


class RetellAdapter(RelayAdapter[RetellSettings]):
    Settings = RetellSettings
    server_type = RetellServer
    stand_in_type = RetellStandIn
    voice_advice = "Set the voice in Retell's dashboard."
