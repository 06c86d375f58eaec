"""toolspan's model client under Agno's own runs."""

import pytest

from toolspan import Agent, App, ConfigError, Model
from toolspan.testing import Step

pytest.importorskip("agno")

from agno.db.in_memory import InMemoryDb

# The padding makes the words arrive in an earlier read than the broken piece.
PADDING = {"padding": "x" * 1_000_000}
BREAKS_OFF = Step(deltas=[{"content": "Your code is 47"}, PADDING, {"content": 11}])


@pytest.fixture
def build(scripted_model):
    def build(**options):
        model = Model("m", scripted_model.url, **options)
        return App(Agent("Help.")).build("agno", model=model, db=InMemoryDb())

    return build


async def test_a_broken_reply_that_nobody_saw_is_asked_for_again(build, scripted_model):
    scripted_model.add(BREAKS_OFF, "Your code is 4711.")
    assert (await build().arun("My code?")).content == "Your code is 4711."


async def test_a_broken_reply_that_was_streamed_stays_in_the_history(build, scripted_model):
    scripted_model.add(BREAKS_OFF, "11.")
    agent = build()
    async for _ in agent.arun("My code?", stream=True, session_id="s"):
        pass
    await agent.arun("Go on.", session_id="s")
    assert "Your code is 47" in scripted_model.last.texts("assistant")[0]


@pytest.mark.parametrize("name", ["id", "base_url", "api_key"])
async def test_a_change_to_the_built_model_is_not_ignored(build, name):
    agent = build()
    setattr(agent.model, name, "http://127.0.0.1:1")
    with pytest.raises(ConfigError, match=rf"model\.{name}"):
        await agent.arun("Hello.")


async def test_a_budget_takes_back_the_turns_that_fit(build, scripted_model):
    scripted_model.otherwise = "OK."
    agent = build(token_budget=1000)
    agent.num_history_runs = 5
    for turn in range(14):
        await agent.arun(str(turn) * (1500 if turn in (3, 4, 5) else 1), session_id="s")
    assert scripted_model.last.texts("user") == ["8", "9", "10", "11", "12", "13"]
