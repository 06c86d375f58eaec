"""The settings of every backend that listens on a port."""

import ipaddress
from urllib.parse import urlsplit

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from toolspan.settings import Settings
from toolspan.types.errors import ConfigError


class ServerSettings(Settings):
    """For a backend that listens on a port."""

    host: str = "127.0.0.1"
    port: int = Field(default=8080, ge=0, le=65535)
    workers: PositiveInt = 1
    hosting_authenticates: bool = False
    """Set this where the platform's hosting, or your own proxy, lets only the platform in."""
    allowed_origins: list[str] = Field(default_factory=list)
    """Sites, such as `https://example.com`, whose pages may use a server on loopback."""
    drain_timeout: PositiveFloat = 60.0
    """Seconds from SIGTERM until the process is gone. Live calls may finish meanwhile."""

    _has_credentials: bool = False

    @field_validator("allowed_origins", mode="before")
    @classmethod
    def _from_the_environment(cls, given: object) -> object:
        return given.replace(",", " ").split() if isinstance(given, str) else given

    @field_validator("allowed_origins")
    @classmethod
    def _as_browsers_send_them(cls, origins: list[str]) -> list[str]:
        origins = [each.lower().removesuffix("/") for each in origins]
        for origin in origins:
            parts = urlsplit(origin)
            if not parts.hostname or "*" in origin or origin != f"{parts.scheme}://{parts.netloc}":
                raise ValueError('write each as "https://example.com", with no path or wildcard')
        return origins

    def require_authentication(self, given: object, setting: str) -> None:
        """Refuse a public address, unless the named setting was given or the hosting guards it.

        `serve_asgi` also learns from this whether the server asks for credentials.
        """
        self._has_credentials = bool(given)
        if not (given or self.hosting_authenticates or is_loopback(self.host)):
            raise ConfigError(
                f"Listening on {self.host} needs authentication. Set {setting}, or set "
                "hosting_authenticates = true if something in front of this server does it."
            )


def is_loopback(host: str) -> bool:
    """Whether a name or an address can only mean this machine."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
