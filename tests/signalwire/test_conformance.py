from toolspan.testing.conformance import ConformanceSuite


class TestSignalWire(ConformanceSuite):
    backend = "signalwire"
