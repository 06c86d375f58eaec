from toolspan.testing.conformance import ConformanceSuite


class TestOpenAIAgents(ConformanceSuite):
    backend = "openai-agents"

    def native_tool(self, function):
        import agents

        return agents.function_tool(function)

    async def run_exported(self, exported, model):
        import agents
        import openai

        async with openai.AsyncOpenAI(base_url=model.url, api_key=model.key) as client:
            chat = agents.OpenAIChatCompletionsModel(model.name, client)
            config = agents.RunConfig(model=chat, tracing_disabled=True)
            agent = agents.Agent("mine", tools=exported)
            await agents.Runner.run(agent, "Go.", context={}, run_config=config)
