"""A tool: a function, its options, and the one path that every call of it takes."""

import asyncio
import enum
import inspect
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property, partial
from types import MethodType
from typing import Any, Concatenate, Generic, Self, TypedDict, Unpack, overload

from typing_extensions import ParamSpec, TypeVar

from toolspan.context.context import Context
from toolspan.context.threads import in_thread, is_async
from toolspan.tools.annotations import innermost
from toolspan.tools.arguments import SchemaArguments
from toolspan.tools.dialects import Dialect, function_schema
from toolspan.tools.results import TOOL_FAULTS, failure_of, outcome_of, unknown_outcome
from toolspan.tools.schema import Schema
from toolspan.tools.signature import Signature, read_signature
from toolspan.types.calls import FunctionCall, Need, Outcome
from toolspan.types.context import RunContext
from toolspan.types.errors import DefinitionError, ToolError, suggest

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any)
Q = ParamSpec("Q")
T = TypeVar("T")

OVERRUN_SECONDS = 60.0

_LEGAL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class ToolFlag(enum.Flag):
    """`IGNORE_ON_ENTER` withholds a tool until the caller has spoken to its agent."""

    NONE = 0
    IGNORE_ON_ENTER = enum.auto()


class ToolOptions(TypedDict, total=False):
    """The options of `function_tool`."""

    name: str | None
    description: str | None
    flags: ToolFlag
    enabled: Callable[[RunContext[Any]], object] | None
    timeout: float | None
    filler: str | None
    requires_confirmation: bool
    requires_user_input: Sequence[str]
    external_execution: bool


class _Approved(dict[str, Any]):
    """Arguments that need no more checks. Nothing outside this module can pass for one."""


def snake_case(name: str) -> str:
    """`FrontDesk` as `front_desk`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


class Tool(Generic[P, R]):
    """A function that a model can call. It stays callable as the plain function.

    Make one with `function_tool` or `Tool.from_schema`.
    """

    flags = ToolFlag.NONE
    enabled: Callable[[RunContext[Any]], object] | None = None
    timeout: float | None = None
    filler: str | None = None
    requires_confirmation = False
    requires_user_input: Sequence[str] = ()
    external_execution = False

    platform: tuple[str, str] | None = None
    """For an imported tool that is not portable: its backend, and the change that would free it."""
    injected: Mapping[str, Callable[[Any], Any]] = {}
    """For an imported tool: the parameters that its platform fills, each from the context."""

    def __init__(self, function: Callable[P, R], **options: Unpack[ToolOptions]) -> None:
        if not callable(function):
            raise DefinitionError(f"A tool must be callable, but {function!r} is not.")
        inner = innermost(function)
        self.name: str = (
            options.pop("name", None)
            or getattr(function, "__name__", None)
            or getattr(inner, "__name__", None)
            or snake_case(type(inner).__name__)
        )
        self._description = options.pop("description", None)
        vars(self).update(options)
        self._check(options)
        self.function = self.__wrapped__ = function
        self.__name__, self.__doc__ = getattr(inner, "__name__", self.name), inner.__doc__
        self.origin: Tool[..., Any] = self
        """The tool as it was defined. A method's tool is copied for each instance."""
        self.needs: Need | None = self._need()
        """What a resolver must give before this tool has a result."""
        self._is_async = is_async(function)
        self._owner: type | None = None
        self._attribute = ""
        self._schema: Schema | None = None
        self._derived: dict[object, Any] = {}

    def _check(self, options: ToolOptions) -> None:
        if not _LEGAL_NAME.fullmatch(self.name):
            raise self._fault("its name must be 1 to 64 letters, digits, _ or -. Pass name=...")
        for option in options.keys() - ToolOptions.__annotations__.keys():
            advice = suggest(option, ToolOptions.__annotations__)
            raise self._fault(f"there is no option {option!r}. {advice}")
        if self.enabled is not None and (not callable(self.enabled) or is_async(self.enabled)):
            raise self._fault("enabled= takes a sync function of the context.")
        if self.timeout is not None and self.timeout <= 0:
            raise self._fault("timeout= takes a number of seconds above zero.")
        if self.requires_user_input is True or isinstance(self.requires_user_input, str):  # type: ignore[comparison-overlap]
            raise self._fault("requires_user_input= takes a list of parameter names.")
        self.requires_user_input = tuple(self.requires_user_input or ())
        if (
            self.requires_confirmation + bool(self.requires_user_input) + self.external_execution
            > 1
        ):
            raise self._fault(
                "choose one of requires_confirmation, requires_user_input and external_execution."
            )

    def _need(self) -> Need | None:
        if self.requires_confirmation:
            return "confirmation"
        if self.requires_user_input:
            return "user_input"
        return "external_execution" if self.external_execution else None

    def _fault(self, reason: str) -> DefinitionError:
        return DefinitionError(f"Tool {self.name!r} cannot work: {reason}")

    @classmethod
    def from_schema(
        cls, function: Callable[..., Any], parameters: Schema, **options: Unpack[ToolOptions]
    ) -> "Tool[..., Any]":
        """A tool with no Python signature.

        Args:
            function: Called as `function(ctx, arguments)`, with a dict that fits the schema.
            parameters: A JSON Schema. Remote references are refused, and never fetched.
            **options: As for `function_tool`.
        """
        tool: Tool[..., Any] = Tool(function, **options)
        tool._schema = parameters
        return tool

    @cached_property
    def signature(self) -> Signature:
        """Read on first use, so that annotations may name classes defined further down."""
        if self.origin is not self:
            return self.origin.signature
        asked = self.requires_user_input
        try:
            if self._schema is not None:
                description = inspect.getdoc(innermost(self.function)) or ""
                return Signature(description, SchemaArguments(self._schema, asked), ["ctx"])
            return read_signature(
                self.function, owner=self._owner, asked=asked, injected=self.injected
            )
        except Exception as error:
            raise self._fault(str(error).partition("\n")[0]) from error

    @property
    def description(self) -> str:
        """What the model reads about the tool."""
        return self.signature.description if self._description is None else self._description

    @property
    def parameters(self) -> Schema:
        """The canonical JSON Schema of the arguments. It is shared, so copy it to change it."""
        return self.signature.arguments.schema

    def definition(self, dialect: Dialect = "canonical") -> Schema:
        """The name, description and parameters, as an OpenAI-style `function` object."""
        if dialect not in self._derived:
            self._derived[dialect] = function_schema(
                self.name, self.description, self.parameters, dialect
            )
        return self._derived[dialect]  # type: ignore[no-any-return]

    def translated(self, translate: Callable[["Tool", Dialect], T], dialect: Dialect) -> T:
        """A platform's form of this tool, made once. `translate` must be a module's function."""
        if (translate, dialect) not in self._derived:
            self._derived[translate, dialect] = translate(self.origin, dialect)
        return self._derived[translate, dialect]  # type: ignore[no-any-return]

    async def invoke(
        self, arguments: str | Mapping[str, Any] = "", ctx: RunContext[Any] | None = None
    ) -> Outcome:
        """Validate the arguments, run the tool and render its result. No input makes this raise.

        A tool that needs approval is refused, because only an `App` has a resolver.
        """
        parse, is_direct = self._route
        try:
            if type(arguments) is _Approved:
                values: dict[str, Any] = arguments
            elif self.needs:
                raise ToolError("The tool did not run: it needs approval, and nobody gave it.")
            else:
                values = parse(arguments)
            value = await (self.function(**values) if is_direct else self._begin(values, ctx))  # type: ignore[misc,call-arg]
        except TOOL_FAULTS as error:
            return failure_of(self.name, error)
        return outcome_of(self.name, value)

    def run(self, values: dict[str, Any], ctx: RunContext[Any]) -> Awaitable[Outcome]:
        """Run the tool on values that are already validated and approved."""
        return self.invoke(_Approved(values), ctx)

    @cached_property
    def _route(self) -> tuple[Callable[[Any], dict[str, Any]], bool]:
        """The parser, and whether the function can simply be awaited with what that gives."""
        signature = self.signature
        filled = signature.contexts or signature.positional or self.injected
        return signature.arguments.parse, self._is_async and not (
            filled or self.filler or self.timeout
        )

    def _begin(self, values: dict[str, Any], ctx: RunContext[Any] | None) -> Awaitable[Any]:
        signature = self.signature
        if ctx is None and (signature.contexts or self.injected):
            ctx = Context.alone(FunctionCall("", self.name, dict(values)))
        if self.filler and isinstance(ctx, Context):
            ctx.session.fill(self.filler)
        args: Sequence[Any] = ()
        if self._schema is not None:
            args, values = (ctx, dict(values)), {}
        else:
            for name in signature.contexts:
                values[name] = ctx
            for name, supply in self.injected.items():
                values[name] = supply(ctx)
            if signature.positional:
                args = [values.pop(name) for name in signature.positional]
        start: Any = self.function if self._is_async else partial(in_thread, self.function)
        work: Awaitable[Any] = start(*args, **values)
        return work if self.timeout is None else _within(self.name, self.timeout, work, ctx)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __set_name__(self, owner: type, name: str) -> None:
        # A standalone tool can be a class attribute too, and takes no `self` there.
        inner = innermost(self.function)
        in_class = getattr(inner, "__qualname__", "").startswith(f"{owner.__qualname__}.")
        takes_self = next(iter(inspect.signature(self.function).parameters), None) == "self"
        if (in_class or takes_self) and not isinstance(self.function, staticmethod):
            self._owner, self._attribute = owner, name

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(
        self: "Tool[Concatenate[Any, Q], R]", instance: object, owner: type | None = None
    ) -> "Tool[Q, R]": ...
    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., Any]":
        if instance is None or self._owner is None:
            return self
        bound: Tool[..., Any] = object.__new__(type(self))
        bound.__dict__ = vars(self) | {"_owner": None}
        bound.function = bound.__wrapped__ = MethodType(self.function, instance)
        # Kept, so that `tool is self.tool` holds. A parent's version, reached by super(), is not.
        if hasattr(instance, "__dict__") and getattr(type(instance), self._attribute, None) is self:
            vars(instance)[self._attribute] = bound
        return bound

    def bound_to(self, holder: object) -> "Tool[..., Any]":
        """The holder's own copy, if this is a method that is not bound yet."""
        return getattr(holder, self._attribute) if self._owner else self

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"


async def _within(name: str, seconds: float, work: Awaitable[Any], ctx: object) -> Any:
    """Wait only so long. Late work goes on for a while, since half a payment is worse than one."""
    task = asyncio.ensure_future(work)
    await asyncio.wait([task], timeout=seconds)
    if task.done():
        return task.result()
    deadline = task.get_loop().call_later(OVERRUN_SECONDS, task.cancel)
    task.add_done_callback(lambda _: deadline.cancel())
    if isinstance(ctx, Context):
        ctx.session.watch(task, ctx.session.overrunning)
    return unknown_outcome(name, seconds)


@overload
def function_tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def function_tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def function_tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a tool of a function, method, partial or callable object, sync or async.

    Use it bare, with options, or as a call. The docstring is the model's prompt.

    Args:
        function: The body.
        **options: `name` and `description` override the function's own. `flags` takes a
            `ToolFlag`. `enabled` is a sync function of the context. After `timeout` seconds the
            model is told that the outcome is unknown. `filler` is spoken while the tool runs.
            `requires_confirmation`, `requires_user_input` (parameter names) and
            `external_execution` send the call to the app's resolver first.
    """
    if function is None:
        return partial(function_tool, **options)
    if isinstance(function, Tool):  # Renaming a tool must not drop its approval.
        kept: Any = {key: getattr(function, key) for key in ToolOptions.__annotations__}
        tool: Tool[..., Any] = Tool(function.function, **(kept | options))
        tool._schema, tool.platform = function._schema, function.platform
        tool.injected = function.injected
        return tool
    return Tool(function, **options)
