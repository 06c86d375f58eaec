from toolspan.testing.conformance import ConformanceSuite


class TestPipecat(ConformanceSuite):
    backend = "pipecat"
