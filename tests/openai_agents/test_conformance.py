from toolspan.testing.conformance import ConformanceSuite


class TestOpenAIAgents(ConformanceSuite):
    backend = "openai-agents"
