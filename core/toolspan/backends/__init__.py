"""What a plugin's entry-point module needs. Import the rest from `toolspan.adapter`, lazily."""

from toolspan.backends.backend import Backend
from toolspan.backends.hookspecs import hookimpl
from toolspan.types.capabilities import Capabilities

__all__ = ["Backend", "Capabilities", "hookimpl"]
