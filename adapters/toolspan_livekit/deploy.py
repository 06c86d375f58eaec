"""What LiveKit Cloud needs. The same image runs on any other host."""

from importlib.metadata import version

from toolspan.adapter import Deployment

_ENTRY = """\
from livekit.agents import cli

$import_app

server = app.build("livekit")

if __name__ == "__main__":
    cli.run_app(server)
"""


def deployment() -> Deployment:
    return Deployment(
        entry=("agent.py", _ENTRY),
        command=["python", "$entry", "start"],
        # `lk agent create` refuses a project whose requirements do not name this.
        requirements=[f"livekit-agents=={version('livekit-agents')}"],
        # The health check comes from outside the container.
        environment={"TOOLSPAN_BACKENDS__LIVEKIT__HOST": "0.0.0.0"},
        build_commands=["python -m livekit.agents download-files"],
        next_steps=[
            "# lk builds the file named Dockerfile. The one for LiveKit is ./$dockerfile.",
            "lk agent create --secrets-file .env  # later: lk agent deploy",
        ],
    )
