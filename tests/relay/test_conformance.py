from toolspan.testing.conformance import ConformanceSuite
from toolspan_relay import toolspan_backends

BACKENDS = {each.name: each for each in toolspan_backends()}


class TestTwilio(ConformanceSuite):
    backend = BACKENDS["twilio"]


class TestElevenLabs(ConformanceSuite):
    backend = BACKENDS["elevenlabs"]


class TestRetell(ConformanceSuite):
    backend = BACKENDS["retell"]
