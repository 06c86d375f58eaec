"""Mistakes that would otherwise show only during a phone call, found by reading the app's code."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args, get_origin

from toolspan.agents.agent import Agent
from toolspan.backends.protocol import Finding
from toolspan.cli.check.features import app_functions, instructions_of, names_used_by
from toolspan.config import unknown_variables
from toolspan.runtime.plan import Plan
from toolspan.tools.annotations import Scope, context_class, innermost
from toolspan.tools.choosers import named_in
from toolspan.tools.tool import Tool

_MEMBERS = ["instructions", "tools", "model", "options", "history_limit", "on_enter", "on_exit"]


def mistakes(plan: Plan, stores_state: bool) -> Iterator[Finding]:
    """An error for each mistake that is found."""
    faults = [*_unknown_variables(), *_misspelt_members(plan)]
    functions = [*app_functions(plan), *_agent_hooks(plan)]
    replaces_userdata = any("userdata=" in names_used_by(each) for _, each in functions)
    for where, function in functions:
        found = list(_undeclared_agents(function, plan))
        found += () if replaces_userdata else _wrong_userdata(function, plan)
        found += _undeclared_tools(function, plan) if stores_state else ()
        faults += [f"{where} {each}" for each in found]
    return (Finding(each, is_error=True) for each in faults)


def _agent_hooks(plan: Plan) -> Iterator[tuple[str, Any]]:
    for name, spec in plan.agents.items():
        for hook in ("on_enter", "on_exit", "instructions"):
            if callable(function := getattr(spec.sample, hook)):
                yield f"{hook} of {name!r}", function


def _unknown_variables() -> Iterator[str]:
    for name, nearest in unknown_variables().items():
        advice = f"Did you mean {nearest}?" if nearest else "Unset it, or give it another prefix."
        yield f"The variable {name} means nothing to toolspan. {advice}"


def _misspelt_members(plan: Plan) -> Iterator[str]:
    for name, spec in plan.agents.items():
        own = [
            cls for cls in type(spec.sample).__mro__ if not cls.__module__.startswith("toolspan.")
        ]
        members = {key for each in (spec.sample, *own) for key in vars(each)}
        # An attribute that the agent's own code reads is data, whatever its name is like.
        read = {word for cls in own for each in vars(cls).values() for word in _read_by(each)}
        unset = [each for each in _MEMBERS if each not in members]
        for member in sorted(members - read - {*_MEMBERS, *spec.sample._methods}):
            if not member.startswith("_") and (meant := get_close_matches(member, unset, 1, 0.88)):
                yield f"Agent {name!r} has {member}, which does nothing. Did you mean {meant[0]}?"


def _read_by(member: Any) -> set[str]:
    function = getattr(member, "fget", member)
    is_method = callable(function) and getattr(function, "__name__", "") != "__init__"
    return names_used_by(function) if is_method else set()


def _undeclared_agents(function: Any, plan: Plan) -> Iterator[str]:
    declared = [type(spec.sample) for spec in plan.agents.values()]
    _import_neighbours(function)
    for each in named_in(function):
        if issubclass(type(each), Agent) and not _only_reads_data(function, each):
            name, is_declared = each.name, plan.app_spec.registry.declaration_of(each) is not None
        elif isinstance(each, type) and issubclass(each, Agent):
            is_ours = each.__module__.startswith("toolspan.")
            name, is_declared = each.__name__, is_ours or any(issubclass(c, each) for c in declared)
        else:
            continue
        if not is_declared:
            yield (
                f"uses the agent {name}, which is not declared, so a handoff to it will fail. Name "
                "its class in the return annotation, or list it in App(agents=[...])."
            )


def _import_neighbours(function: Any) -> None:
    """Load the app's own modules that the function imports, as `named_in` sees only loaded ones."""
    function = innermost(function)
    found = instructions_of(function)
    for level, each in zip(found, found[2:], strict=False):
        if each.opname == "IMPORT_NAME":
            top = each.argval.partition(".")[0]
            beside = Path(function.__code__.co_filename).parent / top
            is_own = level.argval or top == function.__module__.partition(".")[0]
            if is_own or beside.is_dir() or beside.with_suffix(".py").is_file():
                with suppress(Exception):  # The function may expect that, and catch it.
                    import_module(
                        "." * level.argval + each.argval, function.__globals__.get("__package__")
                    )


def _only_reads_data(function: Any, agent: Agent) -> bool:
    """Whether each mention of the agent is like `expert.name`, which cannot lead to a handoff."""
    function = innermost(function)
    after_mentions = [
        following
        for each, following in pairwise(instructions_of(function))
        if each.opname == "LOAD_GLOBAL" and function.__globals__.get(each.argval) is agent
    ]
    return bool(after_mentions) and all(
        each.opname == "LOAD_ATTR" and not callable(getattr(agent, each.argval, None))
        for each in after_mentions
    )


def _undeclared_tools(function: Any, plan: Plan) -> Iterator[str]:
    if "update_tools" in names_used_by(function):
        declared = {tool.name for tool in plan.tools}
        for each in named_in(function):
            if isinstance(each, Tool) and each.name not in declared:
                yield f"gives {each.name!r} to update_tools. List it in App(tools=[...])."


def _wrong_userdata(function: Any, plan: Plan) -> Iterator[str]:
    userdata = plan.app_spec.shared.userdata
    for wanted in _userdata_types(function):
        # A TypedDict is a dict when it runs, and a protocol cannot be tested.
        is_class = isinstance(wanted, type) and not getattr(wanted, "_is_protocol", False)
        kind = dict if is_class and issubclass(wanted, dict) else wanted
        if is_class and wanted is not Any and not isinstance(userdata, kind):
            yield (
                f"takes RunContext[{wanted.__name__}], but the userdata is a "
                f"{type(userdata).__name__}. Pass App(userdata={wanted.__name__})."
            )


def _userdata_types(function: Any) -> Iterator[Any]:
    for parameter in inspect.signature(function).parameters.values():
        try:
            annotation = Scope(function).resolve(parameter.annotation)
        except (NameError, AttributeError, TypeError, SyntaxError):
            continue
        annotation = getattr(annotation, "__value__", annotation)
        if context_class(get_origin(annotation)):
            yield from (get_origin(each) or each for each in get_args(annotation))
