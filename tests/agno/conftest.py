import asyncio

import pytest

from toolspan import Agent, App


@pytest.fixture
def build(scripted_model, tmp_path, monkeypatch):
    """`build(app or tools, **settings)`. Builds in one test share the default SQLite file."""
    monkeypatch.chdir(tmp_path)

    def build(app, **settings):
        app = app if isinstance(app, App) else App(Agent("Help.", tools=app))
        return app.build("agno", **{"model": scripted_model.model} | settings)

    return build


@pytest.fixture
def native_model(scripted_model):
    from agno.models.openai import OpenAIChat

    # The SDK allows 5 s to connect, which a garbage collection on a busy machine can outlast.
    options = {"api_key": "key", "max_retries": 0, "timeout": 60}
    return OpenAIChat(id="native", base_url=scripted_model.url, **options)


@pytest.fixture(params=["sync", "sync-stream", "async", "async-stream"])
def play(request):
    """`await play(agent, "run" or "continue_run", ...)` gives the `RunOutput`, in four ways."""
    options = {"stream": True, "yield_run_output": True} if "stream" in request.param else {}

    async def play(agent, method, *args, **kwargs):
        if request.param.startswith("sync"):

            def blocking():
                given = getattr(agent, method)(*args, **kwargs, **options)
                return list(given)[-1] if options else given

            return await asyncio.to_thread(blocking)
        given = getattr(agent, f"a{method}")(*args, **kwargs, **options)
        return [each async for each in given][-1] if options else await given

    return play
