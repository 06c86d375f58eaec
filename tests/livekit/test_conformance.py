from toolspan.testing.conformance import ConformanceSuite


class TestLiveKit(ConformanceSuite):
    backend = "livekit"

    def native_tool(self, function):
        from livekit.agents import function_tool

        return function_tool(function)

    async def run_exported(self, exported, model):
        from livekit.agents import Agent, AgentSession
        from livekit.plugins import openai

        options = {"vad": None, "turn_handling": {"turn_detection": "manual"}, "userdata": {}}
        async with (
            openai.LLM(base_url=model.url, api_key=model.key) as llm,
            AgentSession(llm=llm, **options) as session,
        ):
            await session.start(Agent(instructions="Help.", tools=exported), record=False)
            await session.run(user_input="Go.")

    def serve_settings(self, port):
        return {
            "url": f"ws://127.0.0.1:{port}",
            "api_key": "key",
            "api_secret": "s" * 32,
            "port": 0,
            "server_options": {"num_idle_processes": 0},
        }
