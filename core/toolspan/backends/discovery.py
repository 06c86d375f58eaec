"""Find plugins by entry point. A broken one is reported, and spoils no other."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Any, get_args

import pluggy

from toolspan.backends import hookspecs
from toolspan.backends.backend import Backend
from toolspan.types.capabilities import Support
from toolspan.types.errors import ConfigError, ToolspanError, suggest

if TYPE_CHECKING:
    from toolspan.serving.store import Store
    from toolspan.tools.tool import Tool

log = logging.getLogger("toolspan")

_HOOKS = [name for name in vars(hookspecs) if name.startswith("toolspan_")]


class Plugins:
    """The loaded plugins, their backends by name, and one line on each that is broken."""

    def __init__(self, points: Iterable[EntryPoint]) -> None:
        self.backends: dict[str, Backend] = {}
        self.export_targets: dict[str, Backend] = {}
        self.problems: list[str] = []
        self._owners: dict[tuple[str, str], str] = {}
        self._manager = pluggy.PluginManager("toolspan")
        self._manager.add_hookspecs(hookspecs)
        # Ours go first, so that nothing can take their names.
        for point in sorted(
            points, key=lambda p: (_distribution(p) != "toolspan", _distribution(p))
        ):
            name = f"{_distribution(point)}:{point.name}"
            try:
                self._load(point, name)
            except (Exception, SystemExit) as error:
                if self._manager.has_plugin(name):
                    self._manager.unregister(name=name)
                cause = error if isinstance(error, ToolspanError) else repr(error)
                self.problems.append(f"Plugin {point.name!r} of {_distribution(point)}: {cause}")

    def _load(self, point: EntryPoint, name: str) -> None:
        plugin = point.load()
        self._manager.register(plugin, name)
        hooks = [hook.name for hook in self._manager.get_hookcallers(plugin) or ()]
        if unknown := next((each for each in hooks if each not in _HOOKS), None):
            raise ConfigError(f"there is no hook {unknown!r}. {suggest(unknown, _HOOKS)}")
        if not hooks:
            raise ConfigError(
                f"it has no function marked @hookimpl. The hooks: {', '.join(_HOOKS)}."
            )
        backends = _announced(plugin.toolspan_backends() if "toolspan_backends" in hooks else ())
        targets = _announced(
            plugin.toolspan_export_targets() if "toolspan_export_targets" in hooks else ()
        )
        names = [("backend", each) for each in backends] + [("export target", e) for e in targets]
        if clashes := self._owners.keys() & names:
            kind, taken = min(clashes)
            raise ConfigError(f"the {kind} name {taken!r} belongs to {self._owners[kind, taken]}.")
        self.backends |= backends
        self.export_targets |= targets
        self._owners |= dict.fromkeys(names, _distribution(point))

    def backend(self, wanted: str | Backend, own: Sequence[Backend] = ()) -> Backend:
        """The backend of that name. An application's `own` backends come first."""
        if isinstance(wanted, Backend):
            return wanted
        known = self.backends | {normalised(backend.name): backend for backend in own}
        if normalised(wanted) in self.export_targets.keys() - known.keys():
            raise ConfigError(
                f"{wanted!r} takes tools, but cannot run an app. Use export_tools(tools, "
                f"{wanted!r}), or one of the backends: {', '.join(known)}."
            )
        return self._named(wanted, known)

    def export_target(self, wanted: str | Backend) -> Backend:
        """The export target of that name, or else the backend."""
        if isinstance(wanted, Backend):
            return wanted
        return self._named(wanted, self.backends | self.export_targets)

    def _named(self, wanted: str, known: dict[str, Backend]) -> Backend:
        if normalised(wanted) not in known:
            broken = "".join(f" {problem}" for problem in self.problems)
            nearest = suggest(wanted, known)
            choices = f" Known: {', '.join(known)}." if nearest.startswith("Did") else ""
            raise ConfigError(f"Unknown backend {wanted!r}. {nearest}{choices}{broken}")
        return known[normalised(wanted)]

    def ready(self, own: Sequence[Backend] = ()) -> list[Backend]:
        """Every installed backend that holds conversations. Tool servers, like MCP, do not."""
        known = (*self.backends.values(), *own)
        return [each for each in known if each.installed and each.capabilities.has("turns")]

    def import_tools(self, source: object) -> Sequence[Tool] | None:
        """The tools in a platform's own object, if a plugin knows its kind."""
        for plugin in self._manager.hook.toolspan_import_tools.get_hookimpls():
            try:
                if (tools := plugin.function(source)) is not None:
                    return tools  # type: ignore[return-value]
            except ToolspanError:
                raise
            except Exception:
                log.exception("Plugin %s failed while importing tools", plugin.plugin_name)
        return None

    def modules(self) -> list[Any]:
        """The module of each plugin that loaded."""
        return [plugin for _, plugin in self._manager.list_name_plugin()]

    def open_store(self, url: str) -> Store | None:
        """The store at a URL, if a plugin knows its scheme."""
        return self._manager.hook.toolspan_open_store(url=url)  # type: ignore[no-any-return]


def _announced(offered: Iterable[Backend]) -> dict[str, Backend]:
    backends = {normalised(backend.name): backend for backend in offered}
    for backend in backends.values():
        if isinstance(backend.sdk, str):
            raise ConfigError(f"sdk takes a list of names. Write sdk=[{backend.sdk!r}].")
        if unknown := set(backend.capabilities).difference(levels := get_args(Support)):
            wrong = unknown.pop()
            raise ConfigError(f"{wrong!r} is no level of support. {suggest(str(wrong), levels)}")
    return backends


def normalised(name: str) -> str:
    """`LiveKit` means `livekit`, and an environment variable can only spell `-` as `_`."""
    return name.strip().lower().replace("_", "-")


def _distribution(point: EntryPoint) -> str:
    return point.dist.name if point.dist else point.module


@cache
def installed_plugins() -> Plugins:
    """The plugins of this environment, loaded once."""
    plugins = Plugins(entry_points(group="toolspan"))
    for problem in plugins.problems:
        log.warning("%s", problem)
    return plugins
