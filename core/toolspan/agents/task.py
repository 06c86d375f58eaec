"""A task: an agent that collects one value, and then gives the conversation back."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from types import UnionType
from typing import (
    Annotated,
    Any,
    ForwardRef,
    Generic,
    Literal,
    Self,
    TypeVar,
    Union,
    get_args,
    get_origin,
)

from toolspan.agents.agent import Agent, Instructions
from toolspan.tools.tool import Tool, snake_case
from toolspan.tools.toolset import Tools
from toolspan.types.calls import HandoffTarget, ToolResult
from toolspan.types.errors import DefinitionError
from toolspan.types.model import Model

log = logging.getLogger("toolspan")

T = TypeVar("T")


@dataclass
class Completion(HandoffTarget):
    """What `Task.complete` hands the conversation to. The answer is None if it was given up."""

    task: "Task[Any]"
    answer: Any
    is_used: bool = False

    def __del__(self) -> None:
        # LiveKit's `complete` acts at once, so those who come from there leave out the `return`.
        if not self.is_used and self.task._place:
            log.error(
                "Task %r goes on, since the result of self.complete(...) was not used. Return it "
                "from one of the task's own tools, and not from one in the background.",
                self.task.name,
            )


class Task(Agent, Generic[T]):
    """Subclass `Task[T]`, and return an instance from a tool to have the caller asked for a `T`.

    Besides the task's own tools, the model gets `submit_<name>(answer)` and `give_up()`.

    Args:
        instructions: The prompt, or a sync function of the context that gives it.
        then: A method or a module-level function, bare or in a `partial`. It runs once, with the
            `answer`, which is None if the task was given up. The asking agent reads its result.
        tools: Tools, plain functions, toolsets, or a platform's own tools.
        model: This task's own model.
        options: Native options by backend.
        history_limit: How many earlier messages it is shown on taking over.
    """

    then: Callable[..., Any] | None = None
    _answer_type: Any = T  # type: ignore[misc]

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        # Where state is stored a constructor's arguments are copied, and `then` holds an agent.
        if (then := kwargs.get("then")) is not None:
            kwargs["then"] = None
        task = super().__new__(cls, *args, **kwargs)
        if then is not None:  # Also if a subclass's constructor forgets to pass it on.
            task.then = then
        return task

    def __init__(
        self,
        instructions: Instructions | None = None,
        *,
        then: Callable[..., Any] | None = None,
        tools: Tools | None = None,
        model: Model | str | None = None,
        options: Mapping[str, Mapping[str, Any]] | None = None,
        history_limit: int | None = None,
    ) -> None:
        super().__init__(
            instructions, tools=tools, model=model, options=options, history_limit=history_limit
        )
        if then is not None:
            self.then = then

    def __init_subclass__(cls, **kwargs: Any) -> None:
        cls._answer_type = _answer_type_of(cls)
        if not isinstance(cls._answer_type, TypeVar):
            name = vars(cls).get("name") or snake_case(cls.__name__)
            submit = _submit_tool(name, cls._answer_type)
            submit.__set_name__(cls, "_submit")
            cls._submit = submit  # type: ignore[attr-defined]
        super().__init_subclass__(**kwargs)

    def complete(self, value: T) -> ToolResult:
        """Return this from one of the task's own tools, to finish the task with that answer."""
        return ToolResult(handoff=Completion(self, value))

    @Tool
    async def give_up(self) -> ToolResult:
        """Call this if the caller cannot or will not give what you ask for."""
        return ToolResult(handoff=Completion(self, None))

    def update_tools(self, tools: Iterable[Any]) -> Awaitable[None]:
        """Replace the task's own tools. Those that finish it stay."""
        return super().update_tools([*tools, *self._permanent_tools()])

    def _permanent_tools(self) -> list[Any]:
        return [self._submit, self.give_up]  # type: ignore[attr-defined]


def _answer_type_of(cls: Any) -> Any:
    """The `T` of `Task[T]`, through any generic classes in between."""
    for base in vars(cls).get("__orig_bases__", ()):
        if isinstance(origin := get_origin(base), type) and issubclass(origin, Task):
            arguments = [_in_module(each, cls.__module__) for each in get_args(base)]
            given = dict(zip(origin.__parameters__, arguments, strict=True))  # type: ignore[attr-defined]
            inherited = origin._answer_type
            if isinstance(inherited, TypeVar):
                return given.get(inherited, inherited)
            inner = getattr(inherited, "__parameters__", ()) if get_origin(inherited) else ()
            return inherited[tuple(given[each] for each in inner)] if inner else inherited
    return cls._answer_type


def _in_module(annotation: Any, module: str) -> Any:
    """A name in quotes belongs to the task's module, though the tool that takes it is made here."""
    annotation = getattr(annotation, "__forward_arg__", annotation)
    if isinstance(annotation, str):
        return ForwardRef(annotation, module=module)
    origin: Any = get_origin(annotation)
    arguments = get_args(annotation)
    if not arguments or origin is Literal:
        return annotation
    if origin is Annotated:
        return origin[_in_module(arguments[0], module), *arguments[1:]]
    origin = Union if origin is UnionType else origin
    return origin[tuple(_in_module(each, module) for each in arguments)]


def _submit_tool(task: str, answer_type: Any) -> Tool:
    async def submit(self: Task[Any], answer: Any) -> ToolResult:
        """Call this once you have the whole answer. It ends your task."""
        return self.complete(answer)

    submit.__annotations__["answer"] = answer_type
    return Tool(submit, name=f"submit_{task}")


def check_answer_type(task: Task[Any]) -> None:
    if isinstance(task._answer_type, TypeVar):
        name = "GetName" if type(task) is Task else type(task).__name__
        raise DefinitionError(f"A task must name the type of its answer: class {name}(Task[str]).")
