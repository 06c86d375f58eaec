"""What stored state refers to by name: dependencies, globals, templates and tools."""

from functools import cached_property
from operator import attrgetter
from types import FunctionType
from typing import Any

from toolspan.agents.instances import AgentInstances
from toolspan.agents.shared import is_constant
from toolspan.objects.classes import IMMUTABLE_BASES, layout_of
from toolspan.objects.contents import (
    attributes_of,
    is_frozen,
    is_live,
    is_value,
    named_keys,
    reachable,
    same,
)
from toolspan.objects.paths import services_in, wraps_a_client
from toolspan.objects.secrets import (
    is_secret,
    is_secret_setting,
    may_name_secret,
    occurs_in,
    text_looks_like_key,
)
from toolspan.state.classes import GoneError
from toolspan.state.nodes import MISSING
from toolspan.tools.holder import holder_of
from toolspan.tools.tool import Tool


class Names:
    """Maps objects to their names in stored state, and back.

    Attributes:
        ids: The names of the session and the dependencies, by the object's id.
        shared_ids: The same for the app's globals, samples, templates and tools.
    """

    def __init__(self, instances: AgentInstances) -> None:
        self._instances, self._shared = instances, instances.shared
        self._own = instances.dependencies | {"session": instances.session, "agents": instances}
        self.ids = {id(instances.session): "session", id(instances): "agents"}
        self.shared_ids = self._shared.by_id
        self.has_secrets = False
        self.withheld: set[str] = set()
        """Clients' secrets that have no name, and so cannot be stored."""
        for name, value in instances.dependencies.items():
            is_key = is_secret(name, value) and (
                text_looks_like_key(value) or is_secret_setting(name, value)
            )
            if is_key or not is_value(value):
                self.ids[id(value)] = name
                self.has_secrets |= is_key

    def is_shared(self, value: Any) -> bool:
        """Whether it belongs to the program, and not to the conversation."""
        return id(value) in self.ids or id(value) in self.shared_ids

    def name_of(self, value: Any) -> str | None:
        """The object's name. Immutable data has none, so that a deploy cannot change it."""
        name = self.ids.get(id(value)) or self.shared_ids.get(id(value))
        if name is None and type(value) is FunctionType and is_constant(value):
            name = self.shared_ids.get(id(value.__code__))
            return name if name and _is_declared_alike(value, self._shared.by_name[name]) else None
        if (
            name in (None, "dependencies")
            or is_value(value)
            or any(map(_has_identity, reachable(value)))
        ):
            return name
        return None

    def name_deeper_dependencies(self) -> None:
        """Name the clients inside the dependencies' members. That is slow, and seldom needed."""
        dependencies = self._own.get("dependencies")
        for name, each in services_in("dependencies", dependencies, wraps_a_client):
            if self._own.setdefault(name, each) is each and not is_value(each):
                self.ids.setdefault(id(each), name)

    @cached_property
    def secrets(self) -> dict[str, str]:
        """The program's keys, by name."""
        members = (named_keys(*each) for each in self._instances.dependencies.items())
        return {name: text for each in members for name, text in each} | self._shared.secrets

    def has_name_for(self, secret: str) -> bool:
        return id(secret) in self.ids or any(occurs_in(v, secret) for v in self.secrets.values())

    def is_withheld(self, text: str) -> bool:
        return any(occurs_in(each, text) for each in self.withheld)

    def named(self, name: str) -> Any:
        """The object of that name, or `MISSING`. Raises `GoneError` if that is data."""
        name = self._shared.toolsets.current(name)
        if name.startswith("dependencies") and name not in self._own:
            self.name_deeper_dependencies()
        found = self._own[name] if name in self._own else self._shared.by_name.get(name, MISSING)
        if found is MISSING and name.startswith("tool:"):  # It may have moved to another agent.
            tools = set(self._shared.registry.by_tool_name.get(name.split(".")[-1], {}).values())
            found = tools.pop() if len(tools) == 1 else MISSING
        if found is MISSING and name.startswith(("dependencies", "global:")):
            raise GoneError(f"it refers to {name}, which this program does not have")
        return found

    def describe(self, tool: Tool) -> list[Any] | None:
        """How to get a tool again without running what made it."""
        holder = holder_of(tool)
        if holder is not None and tool.origin is not tool:
            return ["method", holder, tool._attribute]
        if (source := self._instances.flattener.source_of(tool)) is not None and source is not tool:
            return ["imported", source, tool.name]
        for declared in self._shared.registry.by_tool_name.get(tool.name, {}).values():
            functions = tool.function, declared.function
            if holder is not None and type(holder_of(declared)) is type(holder):
                functions = tuple(each.__func__ for each in functions)  # type: ignore[attr-defined]
            if same(*functions) and same(_definition(tool), _definition(declared)):
                return ["declared", holder, self.shared_ids[id(declared)]]
        return None

    def tool(self, kind: str, source: Any, name: str) -> Any:
        """The tool that `describe` described."""
        if kind == "method":
            return getattr(source, name, MISSING)
        if kind == "imported":
            tools = self._instances.flattener.offered([source])
            return next((tool for tool in tools if tool.name == name), MISSING)
        declared = self.named(name)
        return declared if source is None or declared is MISSING else declared.rebound(source)


def _is_declared_alike(one: FunctionType, other: FunctionType) -> bool:
    """Whether they make the same tool. A constructor may have set one's docstring or choices."""
    parts = attrgetter("__name__", "__doc__", "__annotations__")
    return bool(parts(one) == parts(other))


def _definition(tool: Tool) -> tuple[Any, ...]:
    return tool._options, tool._schema


def _has_identity(value: Any) -> bool:
    """Whether it must go by name, because it can be changed or may hold a secret."""
    cls: Any = type(value)
    if is_value(value) or (layout_of(cls).base in IMMUTABLE_BASES and not is_live(value)):
        return False
    return not is_frozen(cls) or any(
        may_name_secret(name) or is_secret(name, each)
        for name, each in attributes_of(value).items()
    )
