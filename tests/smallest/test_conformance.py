from toolspan.testing.conformance import ConformanceSuite


class TestSmallest(ConformanceSuite):
    backend = "smallest"

    def native_tool(self, function):
        from smallestai.atoms import crew

        return crew.function_tool(function)

    async def run_exported(self, exported, model):
        from smallestai.atoms import crew

        llm = crew.OpenAIClient(model.name, model.key, model.url)
        messages = [{"role": "user", "content": "Go."}]
        while calls := (await llm.chat(messages, tools=exported.get_schemas())).tool_calls:
            made = [
                {
                    "id": c.id,
                    "type": "function",
                    "function": {"name": c.name, "arguments": c.arguments},
                }
                for c in calls
            ]
            messages.append({"role": "assistant", "content": "", "tool_calls": made})
            for result in await exported.execute(calls):
                messages.append(
                    {"role": "tool", "tool_call_id": result.tool_call_id, "content": result.content}
                )
