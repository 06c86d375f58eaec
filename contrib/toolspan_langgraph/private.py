"""The names of LangGraph's that are not public. A tool has no other way to reach these."""

from typing import Any

from langchain_core.runnables import RunnableConfig


def channel_of(config: RunnableConfig, key: str) -> Any:
    """The running graph's channel for a key of its state, if it has that key."""
    read = config["configurable"].get("__pregel_read")
    return read and read.args[1].get(key)


def resumed_checkpointer(config: RunnableConfig) -> Any:
    """The graph's checkpointer, if this step was begun by an earlier run."""
    settings = config["configurable"]
    return settings.get("__pregel_checkpointer") if settings.get("__pregel_resuming") else None


def is_own_task(config: RunnableConfig) -> bool:
    """Whether the call was given a task of its own with `Send`, as `create_agent` does."""
    return bool(config["metadata"]["langgraph_path"][0] == "__pregel_push")
