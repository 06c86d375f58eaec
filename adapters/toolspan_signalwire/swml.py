"""The SWML document: what is the same for every call, and then each call's own beginning."""

from collections.abc import Callable, Mapping
from typing import Any

from toolspan.adapter import Plan
from toolspan_signalwire.functions import ISOLATED, STEP, Functions
from toolspan_signalwire.host import Reply
from toolspan_signalwire.idle import idle_params
from toolspan_signalwire.protocol import HANGUP, NO_BARGE_KEY, PROMPT_KEY, STARTUP, STATE_KEY, table
from toolspan_signalwire.sdk import AgentBase, Handler
from toolspan_signalwire.settings import SignalWireSettings
from toolspan_signalwire.templates import literal

_SCOPE = "toolspan"  # A toggle reaches only the functions that share its sender's token.
_STEP_TEXT = f"${{global_data.{PROMPT_KEY}}}"  # Instructions follow state, so replies bring them.
_OPENING_ACTIONS = {"set_global_data", "change_step", "toggle_functions", "say"}

NEEDED_PARAMS = {"swaig_post_conversation": True, "swaig_set_global_data": True}


def declare(
    agent: AgentBase,
    plan: Plan,
    settings: SignalWireSettings,
    functions: Functions,
    handlers: dict[str, Handler],
) -> None:
    """Give the agent its contexts and functions."""
    contexts: Any = agent.define_contexts()
    for name in dict.fromkeys(functions.contexts.values()):
        contexts.add_context(name).add_step(STEP).set_text(_STEP_TEXT)
    if functions.can_wipe:
        contexts.add_context(ISOLATED).set_isolated(True).add_step(STEP).set_text(_STEP_TEXT)
    spec = plan.app_spec
    if isinstance(own := plan.entry.sample.instructions, str):
        parts = [spec.instructions if isinstance(spec.instructions, str) else "", own]
        agent.set_global_data({PROMPT_KEY: literal("\n\n".join(filter(None, parts)))})
    agent.set_params(NEEDED_PARAMS | idle_params(spec.idle) | settings.params)
    agent.add_hints(list(map(literal, spec.hints)))
    for word, spoken in spec.pronounce.items():
        agent.add_pronunciation(literal(word), literal(spoken), ignore_case=True)
    agent.set_languages(settings.languages)
    for function in functions.all:
        agent.define_tool(
            **function.definition(),
            handler=handlers[function.name],
            meta_data_token=_SCOPE,
            active=function.name in functions.first_offer.names,
        )
    for hook, moment in ((STARTUP, "begins"), (HANGUP, "ends")):
        description = f"The platform calls this when the call {moment}."
        agent.define_tool(hook, description, {}, handlers[hook], meta_data_token=_SCOPE)


def begin_with(
    document: dict[str, Any], opening: Reply, keeps_hook: bool, unstarted: Callable[[], str]
) -> None:
    """Write the startup hook's reply into the document, so that the platform need not ask for it.

    If the document cannot hold all of it, the hook stays, and is given the same reply again. If
    the opening is late or has failed, the call carries `unstarted` state to the hook.
    """
    ai = next(verb["ai"] for verb in document["sections"]["main"] if "ai" in verb)
    actions, functions = opening.get("action", []), ai["SWAIG"]["functions"]
    if not (actions and STATE_KEY in actions[0]["set_global_data"]):
        ai["global_data"] = ai.get("global_data", {}) | {STATE_KEY: unstarted()}
        return
    ai["params"].setdefault("wait_for_user", not isinstance(opening["response"], str))
    for action in actions:
        ai["global_data"] = ai.get("global_data", {}) | action.get("set_global_data", {})
        active = {each["function"]: each["active"] for each in action.get("toggle_functions", ())}
        for function in functions if active else ():
            if function["function"] in active:
                function["active"] = active[function["function"]]
    if is_whole := not keeps_hook and all(each.keys() <= _OPENING_ACTIONS for each in actions):
        functions[:] = [each for each in functions if each["function"] != STARTUP]
    # Only the static greeting can be kept from being cut off, so the hook then leaves speech out.
    if no_barge := NO_BARGE_KEY in ai["global_data"]:
        ai["params"]["static_greeting_no_barge"] = True
    if (is_whole or no_barge) and (said := [each["say"] for each in actions if "say" in each]):
        greeting = [ai["params"].get("static_greeting"), *said]
        ai["params"]["static_greeting"] = " ".join(filter(None, greeting))


def startup_hook_reply(opening: Reply, body: Mapping[str, Any], user_sets_waiting: bool) -> Reply:
    """Drop speech that the static greeting has played, and wait if the agent is not to greet."""
    actions = opening.get("action", [])
    if NO_BARGE_KEY in table(body, "global_data"):
        actions[:] = [each for each in actions if "say" not in each]
    if not (user_sets_waiting or isinstance(opening["response"], str)):
        actions.append({"wait_for_user": True})
    return opening
