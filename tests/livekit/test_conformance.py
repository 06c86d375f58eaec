from toolspan.testing.conformance import ConformanceSuite


class TestLiveKit(ConformanceSuite):
    backend = "livekit"
