"""The Dockerfile of a deployment."""

import json
import sys
from collections.abc import Mapping, Sequence


def dockerfile(
    command: Sequence[str], environment: Mapping[str, str], build_commands: Sequence[str]
) -> str:
    """An image with this Python's version. The command is the first process, and gets SIGTERM."""
    variables = {"PYTHONUNBUFFERED": "1", **environment}
    lines = [
        f"FROM python:{sys.version_info.major}.{sys.version_info.minor}-slim",
        *(f"ENV {name}={json.dumps(value)}" for name, value in variables.items()),
        "RUN useradd --create-home --home-dir /app app",
        "WORKDIR /app",
        "",
        "COPY requirements*.txt ./",
        "COPY vendor vendor",
        "RUN pip install --no-cache-dir -r requirements.txt",
        "USER app",
        *(f"RUN {each}" for each in build_commands),
        "",
        "COPY --chown=app . .",
        "RUN toolspan check --secrets",
        f"CMD {json.dumps(list(command))}",
    ]
    return "\n".join(lines) + "\n"
