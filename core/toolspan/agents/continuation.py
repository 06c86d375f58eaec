"""A task's `then`: the rest of the tool that began the task."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from toolspan.agents.task import Task
from toolspan.objects.classes import is_holder
from toolspan.objects.contents import attributes_of, is_importable, is_live, is_value, items_of
from toolspan.tools.annotations import Scope, innermost, is_context
from toolspan.tools.choosers import named_in
from toolspan.tools.mentions import names_in
from toolspan.tools.tool import Tool, wrapped_tool
from toolspan.types.calls import HandoffTarget
from toolspan.types.errors import DefinitionError

_UNSTORABLE = (
    "then= must be a method or a module-level function, bare or in a functools.partial of data, "
    "so that it can be stored. {} is none of these."
)


def as_tool(then: Callable[..., Any], answer: Any) -> Tool:
    """A tool with no arguments that calls `then` with the answer."""
    tool: Tool = Tool(then, name="then")
    # No model fills its other parameters, so their types need not be ones that JSON can carry.
    values = {
        name: each.default
        for name, each in inspect.signature(then).parameters.items()
        if each.default is not each.empty and not is_context(then, each)
    }
    values[_answer_parameter(then)] = answer
    tool.injected = {name: partial(_constant, value) for name, value in values.items()}
    return tool


def _constant(value: Any, ctx: object) -> Any:
    return value


def already_run(answer: Any) -> None:
    """Marks a task whose `then` has run. Returning that task again is an error."""


def check_continuation(then: Any, is_shared: Callable[[Any], bool]) -> None:
    """Refuse a `then` that cannot be stored. Every backend does, so that apps stay portable.

    An object that passes `is_shared` is stored by name, so its contents do not matter.
    """
    seen, waiting = set(), [then]
    if then is already_run:
        raise DefinitionError("this task's then= has already run. Return a new task each time.")
    if not callable(then):
        raise DefinitionError(_UNSTORABLE.format(f"A {type(then).__qualname__}"))
    for each in waiting:
        if id(each) in seen or is_value(each) or is_holder(each) or is_importable(each):
            continue
        seen.add(id(each))
        if isinstance(each, Tool) and isinstance(each.function, MethodType):
            continue
        # A function that only has a name in this process would pass here, and fail elsewhere.
        if type(each) is FunctionType or (is_live(each) and not is_shared(each)):
            name = getattr(each, "__qualname__", f"A {type(each).__qualname__}")
            raise DefinitionError(_UNSTORABLE.format(name))
        if not is_shared(each):
            waiting += [*attributes_of(each).values(), *items_of(each)]
    if (tool := wrapped_tool(then)) and (tool.needs or tool.background):
        raise DefinitionError(
            f"then= cannot be the tool {tool.name!r}, since no approval is asked for there and "
            "nothing runs in the background. Return text that asks the model to call it."
        )
    as_tool(then, None).check()


def _answer_parameter(then: Callable[..., Any]) -> str:
    """The parameter that takes the answer: `answer`, or the only one that nothing else fills."""
    parameters = inspect.signature(then).parameters
    unfilled = [
        name
        for name, each in parameters.items()
        if each.default is each.empty
        and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        and not is_context(then, each)
    ]
    names = list(dict.fromkeys([*unfilled, *parameters.keys() & {"answer"}]))
    if len(names) == 1 and names[0] not in ("ctx", "context"):
        return names[0]
    function = getattr(innermost(then), "__name__", "then")
    if others := [name for name in names if name != "answer"]:
        raise DefinitionError(
            f"then= gets only the answer and a RunContext, but {function} also needs "
            f"{', '.join(others)}. Name one parameter `answer`, and bind the others with partial."
        )
    raise DefinitionError(f"then= gets the answer, so give {function} a parameter named `answer`.")


def targets_of(function: Any, owner: type | None = None) -> list[type]:
    """The agents that a function's return annotation names."""
    returned = getattr(innermost(function), "__annotations__", {}).get("return")
    classes = Scope(function, owner).classes_in(returned)
    return [each for each in classes if issubclass(each, HandoffTarget)]


def continuations(function: Any, owner: type | None) -> list[Callable[..., Any]]:
    """The functions that this one may pass to a task as `then`, and those that they may pass."""
    while type(function) is partial:
        function = function.func
    if isinstance(function, MethodType):
        owner = type(function.__self__)
    found, waiting = list[Callable[..., Any]](), [innermost(function)]
    for each in waiting:
        methods = (inspect.getattr_static(owner, name, None) for name in names_in(each))
        for named in (*methods, *named_in(each)):
            if type(named) is FunctionType and named not in found:
                found.append(named)
                if begins_task(targets_of(named, owner)):
                    waiting.append(named)
    return found


def begins_task(targets: Iterable[type]) -> bool:
    return any(issubclass(target, Task) for target in targets)


def all_targets(targets: Sequence[type], function: Any, owner: type | None) -> list[type]:
    """A function's own targets, and then those that the annotations of its `then`s name."""
    later = continuations(function, owner) if begins_task(targets) else ()
    return list(dict.fromkeys([*targets, *(cls for e in later for cls in targets_of(e, owner))]))
