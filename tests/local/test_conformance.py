from toolspan.testing.conformance import ConformanceSuite


class TestLocal(ConformanceSuite):
    backend = "local"
