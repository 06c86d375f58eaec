"""Find a project's config, and import its app."""

import importlib
import logging
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from toolspan.app import App
from toolspan.backends.backend import Backend
from toolspan.backends.discovery import installed_plugins
from toolspan.config import FILE_NAME, PATH_VARIABLE, find_config, load_config
from toolspan.serving.logs import PrintableFormatter
from toolspan.types.errors import ConfigError, ToolspanError, suggest


def nearest_config(path: Path | None) -> Path | None:
    """The file at `path`, or else the nearest one in or above the current folder."""
    above = (each / FILE_NAME for each in Path.cwd().parents)
    return find_config(path) or next(filter(Path.is_file, above), None)


class Project:
    """Opening one moves into its folder, so that its relative paths mean the same from anywhere."""

    def __init__(self, path: Path | None, *, quiet: bool = True) -> None:
        if quiet:  # Some SDKs log every frame by default, which would bury a report.
            os.environ.setdefault("LOGURU_LEVEL", "WARNING")
        self.file = file = nearest_config(path)
        self.config = load_config(file)
        if self.config.app is None:
            raise ConfigError(
                f'{file} names no app. Add app = "module:name" at its top.'
                if file
                else f"There is no {FILE_NAME} here. Pass its path, or run `toolspan init`."
            )
        self._where = f"{file or 'TOOLSPAN_APP'}: app = {self.config.app!r}"
        self._module, _, self._name = self.config.app.partition(":")
        self.folder = file.parent if file else Path.cwd()
        if file:
            os.environ[PATH_VARIABLE] = str(file)
        if logging.lastResort:
            logging.lastResort.setFormatter(PrintableFormatter())
        os.chdir(self.folder)
        sys.path.insert(0, str(self.folder))
        self._imported_before = set(sys.modules)

    def load_app(self) -> App:
        """Import the app afresh, so that no run sees the globals of an earlier one."""
        if not (self._name.isidentifier() and self._module) or self._module.endswith(".py"):
            raise ConfigError(f'{self._where} must be "module:name", such as "shop:app".')
        self._forget_modules()
        try:
            module = importlib.import_module(self._module)
        except Exception as error:
            raise ConfigError(f"{self._where} cannot be imported: {self._why(error)}") from error
        app = getattr(module, self._name, None)
        if not isinstance(app, App):
            apps = [name for name, value in vars(module).items() if isinstance(value, App)]
            raise ConfigError(f"{self._where} is not an App. {suggest(self._name, apps)}")
        return app

    def backends(self, app: App, names: Sequence[str]) -> list[Backend]:
        """The named backends, or else the configured one and then every installed one."""
        plugins = installed_plugins()
        configured = [plugins.backend(self.config.backend or "local", app.backends)]
        named = [plugins.backend(name, app.backends) for each in names for name in each.split(",")]
        chosen = named or configured + plugins.ready(app.backends)
        return list({each.name: each for each in chosen}.values())

    def _forget_modules(self) -> None:
        for name in set(sys.modules) - self._imported_before:
            top = self.folder / name.partition(".")[0]
            file = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
            if file.is_relative_to(top) or file == top.with_suffix(".py"):
                del sys.modules[name]

    def _why(self, error: Exception) -> str:
        if isinstance(error, ModuleNotFoundError) and f"{self._module}.".startswith(
            f"{error.name}."
        ):
            nearby = [each.stem for each in self.folder.glob("*.py")]
            return f"there is no module {error.name!r}. {suggest(str(error.name), nearby)}"
        frames = traceback.extract_tb(error.__traceback__)
        own = [each for each in frames if Path(each.filename).parent.is_relative_to(self.folder)]
        own = [each for each in own if "site-packages" not in each.filename]
        place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
        kind = "" if isinstance(error, ToolspanError) else f"{type(error).__name__}: "
        return f"{kind}{error}{place}"
