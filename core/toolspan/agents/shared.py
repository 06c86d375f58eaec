"""The objects that exist before any conversation, under names that outlast the process."""

import os
import sys
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from types import FunctionType
from typing import Any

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
    is_library,
    is_toolkit,
    layout_of,
    note_app_module,
    package_of,
)
from toolspan.objects.contents import is_live, is_value, named_keys
from toolspan.objects.copying import (
    copy_class_members,
    copy_class_members_within,
    has_class_members,
)
from toolspan.objects.paths import children, paths_in, services_in, wraps_a_client
from toolspan.tools.annotations import innermost
from toolspan.tools.holder import ToolHolder
from toolspan.types.errors import DefinitionError


class SharedObjects:
    """A conversation never owns these, so stored state refers to them by name.

    Whatever a conversation's agent has in common with the start-up sample, both must have got from
    a global or a closure. So the samples' contents have names too.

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
        tools = list(registry.tools())
        roots = [("userdata", self.userdata)]
        roots += [(f"agent:{name}", spec.sample) for name, spec in registry.agents.items()]
        roots += self.toolsets.by_name.items()
        roots = [(self._add(name, root), root) for name, root in roots]
        for name, owners in registry.by_tool_name.items():
            for owner, tool in owners.items():
                self._add(f"tool:{owner}.{name}", tool)

        functions = [*hooks, *(tool.function for tool in tools if tool.toolkit is None)]
        code = [userdata, *functions]
        code += [each for spec in registry.agents.values() for each in (spec.source, spec.sample)]
        modules = {each.__module__ for each in map(_source_of, code)} & sys.modules.keys()
        for module in (type(self.userdata).__module__, *filter(_uses_toolspan, modules)):
            note_app_module(module)
        found = list(_globals_of([*code, *(root for _, root in roots)]))
        self._secrets = {f"global:{k}": text for each in found for k, text in named_keys(*each)}
        found = [(name, value) for name, value in found if not is_value(value)]
        self.global_ids = {id(value) for _, value in found}
        check_no_common_data(self.toolsets.by_name.values(), self.global_ids)
        for name, value in found:
            self._add(_global_name(name, value), value)
        if has_class_members(self.userdata):
            copy_class_members(self.userdata)
        for name, root in roots:
            self._add_contents(name, root)
        for name, value in found:
            for path, each in () if callable(value) else services_in(name, value, _is_service):
                self._add(_global_name(path, each), each)
        classes = dict.fromkeys(type(root) for _, root in roots)
        for cls in classes:
            check_no_buffer(cls)
        functions += [each for each in self.samples.values() if type(each) is FunctionType]
        constructed = dict.fromkeys(map(type, self.samples.values()))
        check_what_tools_make(filter(callable, functions), constructed)
        parts = (each for _, root in roots for _, each in paths_in(root) if not is_holder(each))
        self._has_class_members = any(map(has_class_members, parts)) or may_make_class_members(
            classes
        )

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


def _is_service(value: Any) -> bool:
    """A record in a global is data. Any other object may be a repository that tools write to."""
    layout = layout_of(type(value))
    is_ordinary = layout.kind is Kind.OBJECT and layout.fields is None and not layout.base
    return is_ordinary or wraps_a_client(value)


def _global_name(name: str, value: Any) -> str:
    """A conversation goes on without a function that a deploy removes, but not without data."""
    return f"{'function' if callable(value) else 'global'}:{name}"


def is_constant(function: FunctionType) -> bool:
    """Whether every function with this one's code behaves alike."""
    return not (function.__closure__ or function.__defaults__ or function.__kwdefaults__)


def _source_of(value: Any) -> Any:
    """The function or class that the app's author wrote."""
    value = innermost(value) if callable(value) else value
    return value if isinstance(value, type | FunctionType) else type(value)


def _uses_toolspan(module: str) -> bool:
    """A library's function can be a tool too, but that does not make the library the app's."""
    members = list(vars(sys.modules[module]).values())  # isinstance would wake a lazy proxy.
    sources = (each for each in members if issubclass(type(each), type | FunctionType))
    is_imported = any(each is sys.modules["toolspan"] for each in members)
    return is_imported or any(package_of(each.__module__ or "") == "toolspan" for each in sources)


def _globals_of(code: list[Any]) -> Iterator[tuple[str, Any]]:
    """What these functions and classes can reach by name: in modules, classes and closures."""
    scopes: dict[str, dict[str, Any]] = {}
    for each in code:
        if type(each) is partial:
            scopes[f"partial{len(scopes)}"] = children(each.args) | each.keywords
    waiting = list(dict.fromkeys(map(_source_of, code)))
    for source in waiting:
        if is_library(module := source.__module__ or "builtins") or module not in sys.modules:
            continue
        own = scopes.setdefault(f"{_stable(module)}.{source.__qualname__}", {})
        scopes.setdefault(_stable(module), dict(vars(sys.modules[module])))
        if isinstance(source, type):
            own |= {k: v for k, v in vars(source).items() if not hasattr(ToolHolder, k)}
            members = [*source.__bases__, *filter(callable, vars(source).values())]
            waiting += [each for each in map(_source_of, members) if each not in waiting]
            continue
        for name, cell in zip(source.__code__.co_freevars, source.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is empty.
                own[name + "+" * sum(key.rstrip("+") == name for key in own)] = cell.cell_contents
    for scope, values in scopes.items():
        for name, value in values.items():
            if not name.startswith("__"):
                yield f"{scope}.{name}", value


def _stable(module: str) -> str:
    """A script has its file's name, as it does when it is imported."""
    is_script = module in ("__main__", "__mp_main__")
    return Path(getattr(sys.modules[module], "__file__", module)).stem if is_script else module
