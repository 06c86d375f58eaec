"""The deploy of a backend that is an ordinary web server."""

import math

from toolspan.backends.deployment import Deployment
from toolspan.serving.settings import ServerSettings


def server_deployment(backend: str, settings: ServerSettings) -> Deployment:
    """A container that runs `toolspan serve`. It refuses to start without authentication."""
    port, grace = settings.port, math.ceil(settings.drain_timeout) + 5
    return Deployment(
        command=["toolspan", "serve", "--backend", backend, "--host", "0.0.0.0"],
        requirements=["toolspan[redis]"] if "store" in type(settings).model_fields else [],
        next_steps=[
            "docker build -f $dockerfile -t agent .",
            f"docker run --env-file .env -p {port}:{port} --stop-timeout {grace} agent",
        ],
    )
