"""How a worker process finds an object that cannot be sent to it."""

import sys

from toolspan.types.errors import ConfigError


def import_name(wanted: object, what: str) -> str:
    """The `module:name` that the object is assigned to. `what` names it in the error."""
    for module_name, module in sorted(sys.modules.copy().items(), key=lambda m: m[0] == "__main__"):
        for name, value in list(getattr(module, "__dict__", {}).items()):
            if value is wanted and not module_name.startswith("__mp"):
                return f"{module_name}:{name}"
    raise ConfigError(
        f"Worker processes must import {what}, so assign it to a name at the top of a module."
    )
