from toolspan.testing.conformance import ConformanceSuite


class TestAgno(ConformanceSuite):
    backend = "agno"
