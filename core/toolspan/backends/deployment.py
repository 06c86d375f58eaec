"""What a platform needs in order to run a project. `toolspan init --deploy` writes it."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple


class Deployment(NamedTuple):
    """An adapter's part of a deploy. Core adds the wheel, the requirements and the ignore files.

    In `command` and `next_steps`, `$entry` stands for the entry file's name.

    Attributes:
        next_steps: What the user does once the files are written, a line for each step. Here
            `$dockerfile` is the Dockerfile's name, and `$folder` is the folder to upload.
        command: What the container runs. Without one, the platform builds from a folder that it
            uploads whole, so it gets no Dockerfile but a copy of the project without secrets.
        entry: The name and the source of the file that the platform starts. In the source,
            `$import_app` stands for the lines that import the project's `App` as `app`.
        requirements: More lines for `requirements.txt`, such as the adapter's own package.
        environment: Variables that the container sets.
        build_commands: Shell commands that run in the image once the requirements are installed.
    """

    next_steps: Sequence[str]
    command: Sequence[str] = ()
    entry: tuple[str, str] | None = None
    requirements: Sequence[str] = ()
    environment: Mapping[str, str] = MappingProxyType({})
    build_commands: Sequence[str] = ()
