from toolspan.testing.conformance import ConformanceSuite


class TestSmallest(ConformanceSuite):
    backend = "smallest"
