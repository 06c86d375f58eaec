"""200 conversations at once on LiveKit sessions in one process. None may see another's state."""

import asyncio
import time
from dataclasses import dataclass

from toolspan import Agent, App, RunContext, function_tool
from toolspan.testing import ScriptedModel, call

CONVERSATIONS = 200
LIMIT_SECONDS = 120


@dataclass
class Record:
    name: str = ""


class Desk(Agent):
    def __init__(self, name: str) -> None:
        super().__init__(f"Serve {name}.")
        self.caller = name

    @function_tool
    def recall(self, ctx: RunContext[Record]) -> str:
        return f"{ctx.userdata.name} {self.caller} {ctx.session.user_id}"


async def sign_in(ctx: RunContext[Record], name: str) -> Desk:
    ctx.userdata.name = name
    await asyncio.sleep(0.05)
    return Desk(name)


def answer(request):
    said = request.texts("user")
    if request.messages[-1]["role"] == "tool":
        return f"{request.instructions} {said[0]}: {request.results[-1]}"
    return call("recall") if len(said) > 1 else call("sign_in", name=said[0])


async def converse(app, model, name, everyone):
    async with app.chat("livekit", model=model, user_id=name, model_timeout=LIMIT_SECONDS) as chat:
        await chat.send(name)
        await everyone.wait()  # Every conversation has written its state before any reads it.
        turn = await chat.send("Who am I?")
        expected = f"Serve {name}. {name}: {name} {name} {name}"
        return turn.text == expected and chat.userdata == Record(name)


async def main():
    app = App(Agent("Sign the caller in.", tools=[sign_in]), userdata=Record)
    everyone = asyncio.Barrier(CONVERSATIONS)
    with ScriptedModel(otherwise=answer) as script:
        app.build("livekit", model=script.model)  # Imports the SDK before the clock starts.
        began = time.perf_counter()
        async with asyncio.timeout(LIMIT_SECONDS):
            isolated = await asyncio.gather(
                *(converse(app, script.model, f"caller{n}", everyone) for n in range(CONVERSATIONS))
            )
        seconds = time.perf_counter() - began
    wrong = isolated.count(False)
    print(
        f"| LiveKit, {CONVERSATIONS} conversations at once, two turns and a handoff each "
        f"| {wrong} saw another's state | {len(script.requests)} model requests | {seconds:.1f} s |"
    )
    if wrong or script.faults:
        raise SystemExit(1)


if __name__ == "__main__":
    asyncio.run(main())
