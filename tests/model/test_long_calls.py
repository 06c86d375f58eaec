"""A request builds on the work done for the last one, and must come out as if it had not."""

import random

import pytest

from toolspan.adapter import FunctionCall
from toolspan.adapter.model import assistant_message, repaired, tool_message, user_message
from toolspan.model.one_off import with_one_off
from toolspan.model.repair import Repairer


@pytest.mark.parametrize("seed", range(20))
def test_repair(seed):
    dice, repairer, history = random.Random(seed), Repairer(), []
    for step in range(150):
        id = str(dice.randrange(step // 2, step + 1))
        call = FunctionCall(id, dice.choice(["pay", "p y"]), dice.choice(["{}", "{"]))
        said, asked = assistant_message(dice.choice(["", "Yes."])), assistant_message("", [call])
        result = tool_message(id, "Done.")
        history += dice.choice([[user_message("Hi.")], [said], [asked], [result], [asked, result]])
        if dice.random() < 0.1:
            dice.choice(history)["content"] = f"Changed {step}."
        if dice.random() < 0.03:
            del history[dice.randrange(len(history))]
        prompt = with_one_off(f"Step {step}.", dice.choice(["", "Greet."]))
        messages = [{"role": "system", "content": prompt}, *history]
        assert repairer.repair(messages) == repaired(messages)


@pytest.mark.parametrize("seed", range(3))
def test_livekits_history(seed):
    llm = pytest.importorskip("livekit.agents.llm")
    from toolspan_livekit.converting import Converter

    dice, converter, chat, running = random.Random(seed), Converter(), llm.ChatContext(), []
    instructions = chat.add_message(role="system", content="")
    for step in range(300):
        instructions.content = [f"Step {step}."]
        chat.add_message(role=dice.choice(["user", "assistant"]), content=str(step))
        if dice.random() < 0.3:
            running.append({"call_id": str(step), "name": "pay"})
            chat.items.append(llm.FunctionCall(**running[-1], arguments="{}"))
        if running and dice.random() < 0.6:
            chat.items.append(llm.FunctionCallOutput(**running.pop(), output="", is_error=False))
        if dice.random() < 0.05:
            dice.choice(chat.messages()).content.append("Changed.")
        assert converter.convert(chat.items) == chat.to_provider_format("openai")[0]
