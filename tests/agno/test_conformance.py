from toolspan.testing.conformance import ConformanceSuite


class TestAgno(ConformanceSuite):
    backend = "agno"

    def native_tool(self, function):
        from agno.tools import tool

        return tool(function)

    async def run_exported(self, exported, model):
        from agno.agent import Agent
        from agno.models.openai import OpenAIChat

        client = OpenAIChat(base_url=model.url, api_key=model.key)
        await Agent(model=client, tools=exported, session_state={}, telemetry=False).arun("Go.")
