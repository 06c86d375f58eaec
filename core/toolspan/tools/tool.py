"""A tool: a function, its options, and the one path that every call of it takes."""

import copy
import inspect
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property, partial
from types import MethodType
from typing import Any, Concatenate, Generic, Self, Unpack, overload

from typing_extensions import ParamSpec, TypeVar

from toolspan.context.context import Context
from toolspan.context.threads import in_thread, is_async
from toolspan.tools.annotations import innermost
from toolspan.tools.arguments import SchemaArguments
from toolspan.tools.choices import checking_choices, with_values
from toolspan.tools.dialects import Dialect, function_schema
from toolspan.tools.livewire_guard import LivewireGuard
from toolspan.tools.options import ToolFlag, ToolOptions, checked, need_of
from toolspan.tools.results import UNAPPROVED, failure_of, outcome_of
from toolspan.tools.schema import Schema
from toolspan.tools.signature import Signature, read_signature
from toolspan.tools.timeouts import within
from toolspan.types.calls import FunctionCall, Outcome
from toolspan.types.context import RunContext
from toolspan.types.errors import DefinitionError, ToolError

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any)
Q = ParamSpec("Q")
T = TypeVar("T")

# What `from_schema` and the importers set on a tool after they have made it.
_INHERITED = ("_schema", "platform", "injected", "toolkit", "instructions", "approval_timeout")


class _Approved(dict[str, Any]):
    """Arguments that `run` was given, which are validated and approved already."""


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
    filler: str | Sequence[str] | None = None
    background = False
    read_only = False
    requires_confirmation = False
    requires_user_input: Sequence[str] = ()
    external_execution = False

    platform: tuple[str, str] | None = None
    """For an imported tool that is not portable: its backend, and the change that would free it."""
    injected: Mapping[str, Callable[[Any], Any]] = {}
    """For an imported tool: the parameters that its platform fills, each from the context."""
    toolkit: Any = None
    """For an imported tool: the platform's toolkit that it works on. Conversations copy that."""
    instructions: Sequence[str] = ()
    """For an imported tool: what its platform would add to the prompt while it is on offer."""
    approval_timeout: float | None = None
    """For an imported tool whose `timeout` covers only its body: how long approval may take."""
    _schema: Schema | None = None
    _shown: Schema | None = None
    _livewire_tool = LivewireGuard()

    def __init__(self, function: Callable[P, R], **options: Unpack[ToolOptions]) -> None:
        if not callable(function):
            raise DefinitionError(f"A tool must be callable, but {function!r} is not.")
        inner = innermost(function)
        given: dict[str, Any] = dict(options)
        if wrapped := wrapped_tool(function):  # Wrapping a tool must not drop its approval.
            given = wrapped._options | given
            self._inherit(wrapped)
        self._options: dict[str, Any] = dict(given)
        self.name: str = (
            given.pop("name", None)
            or getattr(function, "__name__", None)
            or getattr(inner, "__name__", None)
            or snake_case(type(inner).__name__)
        )
        try:
            given = checked(self.name, given)
        except DefinitionError as error:
            raise self._definition_error(str(error)) from None
        self._description: str | None = given.pop("description", None)
        vars(self).update(given)
        function = function.function if isinstance(function, Tool) else function
        self.function: Callable[P, R] = function
        self.__wrapped__ = function
        self.__name__, self.__doc__ = getattr(inner, "__name__", self.name), inner.__doc__
        self.origin: Tool[..., Any] = self
        """The tool as it was defined. A method's tool is copied for each instance."""
        self.needs = need_of(given)
        """What a resolver must give before this tool has a result."""
        self._is_async = is_async(function)
        self._owner: type | None = None
        self._attribute = ""
        self._derived: dict[object, Any] = {}

    def _inherit(self, other: "Tool[..., Any]") -> None:
        vars(self).update({name: vars(other)[name] for name in _INHERITED if name in vars(other)})

    def _with_function(self, function: Callable[..., Any]) -> "Tool[..., Any]":
        """The same tool with another function, which is this one's method bound anew."""
        tool: Tool[..., Any] = Tool(function, **self._options)
        tool._inherit(self)
        return tool

    def _definition_error(self, reason: str) -> DefinitionError:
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
        user_supplied = self.requires_user_input
        try:
            if self._schema is not None:
                description = inspect.getdoc(innermost(self.function)) or ""
                return Signature(description, SchemaArguments(self._schema, user_supplied), ["ctx"])
            return read_signature(
                self.function,
                owner=self._owner,
                user_supplied=user_supplied,
                injected=self.injected,
            )
        except Exception as error:
            raise self._definition_error(str(error).partition("\n")[0]) from error

    def check(self) -> None:
        """Raise a `DefinitionError` now if the tool cannot work, and not at its first use."""
        _ = self.signature

    @property
    def description(self) -> str:
        """What the model reads about the tool."""
        return self.signature.description if self._description is None else self._description

    @property
    def parameters(self) -> Schema:
        """The canonical JSON Schema of the arguments. It is shared, so copy it to change it."""
        return self._shown or self.signature.arguments.schema

    @property
    def fillers(self) -> Sequence[str]:
        """The lines of `filler`, however it was given."""
        return [self.filler] if self.filler and isinstance(self.filler, str) else self.filler or ()

    @property
    def has_choices(self) -> bool:
        """Whether its schema depends on the conversation."""
        return bool(self.signature.arguments.choices)

    def showing(self, values: Sequence[list[Any]]) -> "Tool[..., Any]":
        """This tool as the model is shown it while its `Choices` have those values."""
        shown: Tool[..., Any] = copy.copy(self.origin)
        shown._shown = with_values(self.signature.arguments.marked_schema, values)
        shown._derived = {}
        return shown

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
            tool = self if self._shown else self.origin
            self._derived[translate, dialect] = translate(tool, dialect)
        return self._derived[translate, dialect]  # type: ignore[no-any-return]

    async def invoke(
        self, arguments: str | Mapping[str, Any] = "", ctx: RunContext[Any] | None = None
    ) -> Outcome:
        """Validate the arguments, run the tool and render its result. No input makes this raise.

        A tool that needs approval is refused, because only an `App` has a resolver.
        """
        parse, is_direct = self._plain_parser, self._is_direct
        try:
            if type(arguments) is _Approved:
                values: dict[str, Any] = arguments
            elif self.needs:
                raise ToolError(UNAPPROVED)
            else:
                values = parse(arguments) if parse else self.parse(arguments, ctx)
            value = await (self.function(**values) if is_direct else self._begin(values, ctx))  # type: ignore[misc,call-arg]
        except BaseException as error:
            return failure_of(self.name, error)
        return outcome_of(self.name, value)

    def parse(
        self, arguments: str | Mapping[str, Any], ctx: RunContext[Any] | None
    ) -> dict[str, Any]:
        """Valid arguments by name. Raises a `ToolError` that tells the model what to change."""
        if parse := self._plain_parser:
            return parse(arguments)
        with checking_choices(ctx or Context.alone(FunctionCall("", self.name, arguments))):
            return self.signature.arguments.parse(arguments)

    def run(self, values: dict[str, Any], ctx: RunContext[Any]) -> Awaitable[Outcome]:
        """Run the tool on values that are already validated and approved."""
        return self.invoke(_Approved(values), ctx)

    @cached_property
    def _plain_parser(self) -> Callable[[Any], dict[str, Any]] | None:
        """The parser of the arguments, unless it needs a context to check `Choices`."""
        return None if self.has_choices else self.signature.arguments.parse

    @cached_property
    def _is_direct(self) -> bool:
        """Whether the function can simply be awaited with the arguments as keywords."""
        filled = self.signature.contexts or self.signature.positional or self.injected
        return self._is_async and not (filled or self.filler or self.timeout)

    def _begin(self, values: dict[str, Any], ctx: RunContext[Any] | None) -> Awaitable[Any]:
        signature = self.signature
        if ctx is None and (signature.contexts or self.injected):
            ctx = Context.alone(FunctionCall("", self.name, dict(values)))
        if self.filler and isinstance(ctx, Context):
            ctx.session.fill(self.fillers)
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
        if self.timeout is None:
            return work
        return within(self.name, self.timeout, work, ctx, read_only=self.read_only)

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
        # Cache it, so that `self.tool is self.tool`, unless it is a parent's, reached by super().
        if hasattr(instance, "__dict__") and getattr(type(instance), self._attribute, None) is self:
            vars(instance)[self._attribute] = bound
        return bound

    def rebound(self, holder: object) -> "Tool[..., Any]":
        """This bound tool, on another instance of the class."""
        if self.origin is not self:
            return self.origin.bound_to(holder)
        return self._with_function(MethodType(self.function.__func__, holder))  # type: ignore[attr-defined]

    def bound_to(self, holder: object) -> "Tool[..., Any]":
        """The holder's own copy, if this is a method that is not bound yet."""
        return getattr(holder, self._attribute) if self._owner else self

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"


def wrapped_tool(function: Any) -> Tool | None:
    """The tool that this is, or that its partials and decorators are around."""
    while function is not None and not isinstance(function, Tool):
        function = (
            function.func if type(function) is partial else getattr(function, "__wrapped__", None)
        )
    return function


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
            model is told that the outcome is unknown. `filler`, or one line of a list, is spoken
            while the tool runs. With `background` the talk goes on, and the result is reported
            later. `read_only` promises that the tool has no side effects.
            `requires_confirmation`, `requires_user_input` (parameter names) and
            `external_execution` send the call to the app's resolver first.
    """
    return partial(Tool, **options) if function is None else Tool(function, **options)
