"""The `twilio` backend: ConversationRelay."""

from collections.abc import Iterator

from toolspan.adapter import Finding, Plan
from toolspan_relay.adapter import RelayAdapter
from toolspan_relay.twilio.call import Play, SendDigits
from toolspan_relay.twilio.server import TwilioServer
from toolspan_relay.twilio.settings import TwilioSettings
from toolspan_relay.twilio.standin import TwilioStandIn

__all__ = ["Play", "SendDigits", "TwilioAdapter"]


class TwilioAdapter(RelayAdapter[TwilioSettings]):
    Settings = TwilioSettings
    server_type = TwilioServer
    stand_in_type = TwilioStandIn
    voice_advice = "Set the voice under [backends.twilio.relay]."

    def check(self, plan: Plan, production: bool) -> Iterator[Finding]:
        yield from super().check(plan, production)
        if production and not self.settings.public_url:
            yield Finding("Set public_url to the https:// address that Twilio calls.", True)
