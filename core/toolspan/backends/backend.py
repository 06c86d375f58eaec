"""A backend's name, adapter and capabilities. Reading them imports no platform."""

import importlib.metadata
import pkgutil
from collections.abc import Sequence
from typing import Any, NamedTuple

from toolspan.types.capabilities import Capabilities
from toolspan.types.errors import ConfigError


class Backend(NamedTuple):
    """One backend, as a plugin announces it.

    Attributes:
        name: What config calls it, in lower case.
        adapter: Its `Adapter` class, or `"module:Class"` to import that only when it is chosen.
            For an export target it is an `Exporter`.
        capabilities: What it can do.
        sdk: The distribution that it needs. Any one of several will do.
        extra: The toolspan extra that installs it, if there is one.
        requires: More distributions that it needs, all of them, if its SDK does not bring them.
    """

    name: str
    adapter: str | type[Any]
    capabilities: Capabilities = Capabilities()
    sdk: Sequence[str] = ()
    extra: str | None = None
    requires: Sequence[str] = ()

    def sdk_version(self) -> str | None:
        """The SDK's name and version, empty text if it needs none, or None if it is missing."""
        if not all(map(_version, self.requires)):
            return None
        for distribution in self.sdk:
            if version := _version(distribution):
                return f"{distribution} {version}"
        return None if self.sdk else ""

    @property
    def installed(self) -> bool:
        """Whether its SDK is here."""
        return self.sdk_version() is not None

    @property
    def install_command(self) -> str:
        """The command that installs its SDK."""
        needed = " ".join([*self.sdk[:1], *self.requires])
        return install_command(self.extra) if self.extra else f"pip install {needed}"

    def load(self) -> type[Any]:
        """Import the adapter, and with it the platform."""
        if not isinstance(self.adapter, str):
            return self.adapter
        try:
            return pkgutil.resolve_name(self.adapter)  # type: ignore[no-any-return]
        except ModuleNotFoundError as error:
            fix = f" Run: {self.install_command}" if self.sdk or self.extra else ""
            raise ConfigError(
                f"The {self.name} backend is not installed (no module {error.name!r}).{fix}"
            ) from error
        except Exception as error:
            raise ConfigError(f"The {self.name} backend failed to load: {error!r}") from error


def _version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def install_command(extra: str) -> str:
    """How to add an extra. Once toolspan is installed, pip fetches only what the extra names."""
    return f'pip install "toolspan[{extra}]"'
