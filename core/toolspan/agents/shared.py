"""The objects that exist before any conversation, under names that outlast the process."""

import os
import sys
from collections.abc import Callable, Container, Iterable
from functools import cached_property
from types import FunctionType
from typing import Any

from toolspan.agents.app_globals import globals_of, source_of, uses_toolspan
from toolspan.agents.class_bodies import (
    check_no_buffer,
    check_what_tools_make,
    may_make_class_members,
)
from toolspan.agents.common_data import check_no_common_data
from toolspan.agents.registry import AgentRegistry
from toolspan.agents.toolset_names import ToolsetNames
from toolspan.objects.classes import (
    Kind,
    is_holder,
    is_toolkit,
    layout_of,
    note_app_module,
)
from toolspan.objects.contents import is_live, is_value, named_keys
from toolspan.objects.copying import (
    copy_class_members,
    copy_class_members_within,
    has_class_members,
)
from toolspan.objects.paths import children, paths_in, services_in, wraps_a_client
from toolspan.types.errors import DefinitionError


class SharedObjects:
    """A conversation never owns these, so stored state refers to them by name.

    An object that is in both a conversation's agent and the start-up sample must have come from a
    global or a closure. So each object in a sample gets a name too.

    Attributes:
        userdata: A sample of the userdata.
        global_ids: The ids of what the app's modules, classes and closures hold.
        samples: Each sample and template and all the objects in them, by name.
        origins: For each of those names, the sample or template and the path from it.
    """

    def __init__(
        self, registry: AgentRegistry, userdata: Callable[[], Any], hooks: Iterable[Any]
    ) -> None:
        self.registry, self._userdata_factory = registry, userdata
        try:
            self.userdata = userdata()
        except Exception as error:
            raise DefinitionError(
                f"userdata cannot be made with no arguments ({error!r}). Give its fields "
                "defaults, or pass a factory that works."
            ) from error
        self.by_name: dict[str, Any] = {}
        self.by_id: dict[int, str] = {}
        self.samples: dict[str, Any] = {}
        self.origins: dict[str, tuple[Any, tuple[str, ...]]] = {}
        self.toolsets = ToolsetNames(registry)
        functions = [*hooks, *(each.function for each in registry.tools() if each.toolkit is None)]
        # An object keeps the first name that it gets, and stored state holds those names, so the
        # order of these steps must not change.
        roots = self._name_roots()
        found = self._name_globals(functions, roots)
        if has_class_members(self.userdata):
            copy_class_members(self.userdata)
        for name, root in roots.items():
            self._add_contents(name, root)
        self._name_services(found)
        classes = list(dict.fromkeys(map(type, roots.values())))
        self._check_class_bodies(classes, functions)
        parts = (each for root in roots.values() for _, each in paths_in(root))
        self._has_class_members = any(
            has_class_members(each) for each in parts if not is_holder(each)
        ) or may_make_class_members(classes)

    def _name_roots(self) -> dict[str, Any]:
        """Name the userdata, the agents and the toolsets, which it returns, and then the tools."""
        roots = [("userdata", self.userdata)]
        roots += [(f"agent:{name}", spec.sample) for name, spec in self.registry.agents.items()]
        roots += self.toolsets.by_name.items()
        named = {self._add(name, root): root for name, root in roots}
        for name, owners in self.registry.by_tool_name.items():
            for owner, tool in owners.items():
                self._add(f"tool:{owner}.{name}", tool)
        return named

    def _name_globals(self, functions: list[Any], roots: dict[str, Any]) -> list[tuple[str, Any]]:
        """Name and return the objects that the app's code can reach, and note its secrets."""
        code = [self._userdata_factory, *functions]
        for spec in self.registry.agents.values():
            code += spec.source, spec.sample
        modules = {each.__module__ for each in map(source_of, code)} & sys.modules.keys()
        for module in (type(self.userdata).__module__, *filter(uses_toolspan, modules)):
            note_app_module(module)
        found = list(globals_of([*code, *roots.values()]))
        self._secrets = {f"global:{k}": text for each in found for k, text in named_keys(*each)}
        found = [(name, value) for name, value in found if not is_value(value)]
        self.global_ids = {id(value) for _, value in found}
        check_no_common_data(self.toolsets.by_name.values(), self.global_ids)
        for name, value in found:
            self._add(_global_name(name, value), value)
        return found

    def _name_services(self, found: list[tuple[str, Any]]) -> None:
        """Name the clients and repositories that are inside those globals."""
        for name, value in found:
            if not callable(value):
                for path, each in services_in(name, value, _is_stored_by_name):
                    self._add(_global_name(path, each), each)

    def _check_class_bodies(self, classes: list[type], functions: list[Any]) -> None:
        for cls in classes:
            check_no_buffer(cls)
        held = [each for each in self.samples.values() if type(each) is FunctionType]
        constructed = dict.fromkeys(map(type, self.samples.values()))
        check_what_tools_make(filter(callable, [*functions, *held]), constructed)

    @cached_property
    def secrets(self) -> dict[str, str]:
        """The keys in the environment and in the app's globals, by name."""
        variables = (named_keys(*each) for each in os.environ.items())
        return {f"env:{name}": text for each in variables for name, text in each} | self._secrets

    def make_userdata(self) -> Any:
        userdata = self._userdata_factory()
        if has_class_members(userdata):
            copy_class_members(userdata)
        self.unshare(userdata)
        return userdata

    def unshare(self, root: Any, dependency_ids: Container[int] = ()) -> None:
        """Give the objects that a constructor made their own copies of their class bodies."""
        if self._has_class_members:  # Most apps have none, and are spared the walk.
            copy_class_members_within(
                root, lambda v: id(v) in self.by_id or id(v) in dependency_ids
            )

    def _add(self, name: str, value: Any) -> str:
        while self.by_name.setdefault(name, value) is not value:
            name += "+"
        self.by_id.setdefault(id(value), name)
        if type(value) is FunctionType and is_constant(value):  # A constructor makes one each time.
            self.by_id.setdefault(id(value.__code__), name)
        return name

    def _add_contents(self, name: str, root: Any) -> None:
        seen, waiting = set(), [(name, root, False)]
        self.origins[name] = (root, ())
        for path, value, is_in_list in waiting:
            self.samples[path] = value
            for step, child in {} if is_live(value) else children(value).items():
                if id(child) in self.by_id or id(child) in seen:
                    continue
                seen.add(id(child))
                # After a deploy, a place in a list may hold another row. Rows are stored by value.
                is_row = is_in_list or (step[0] == "[" and not isinstance(value, dict))
                if not is_row or is_live(child) or callable(child) or is_toolkit(child):
                    self._add(path + step, child)
                self.origins[path + step] = (root, (*self.origins[path][1], step))
                waiting.append((path + step, child, is_row))


def _is_stored_by_name(value: Any) -> bool:
    """Whether an object in a global may be a repository that tools write to. A record is not."""
    layout = layout_of(type(value))
    is_ordinary = layout.kind is Kind.OBJECT and layout.fields is None and not layout.base
    return is_ordinary or wraps_a_client(value)


def _global_name(name: str, value: Any) -> str:
    """If a deploy removes it, a `function:` name is skipped, and a `global:` one is an error."""
    return f"{'function' if callable(value) else 'global'}:{name}"


def is_constant(function: FunctionType) -> bool:
    """Whether every function with this one's code behaves alike."""
    return not (function.__closure__ or function.__defaults__ or function.__kwdefaults__)
