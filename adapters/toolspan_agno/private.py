"""Every private name of Agno that this adapter relies on. A test fails when one moves."""

from typing import Any, NoReturn, Self

from agno.agent import Agent
from agno.models.base import Model
from agno.models.openai.like import OpenAILike
from agno.tools.function import Function

from toolspan import UnsupportedError

APPROVAL_MARK = "_agno_approval_type"
"""What `@approval` leaves on a plain function."""
HIDDEN_MARK = "_agno_hidden_params"
"""Names the parameters of an entrypoint that the model is not to fill."""

_set = object.__setattr__


class CheaplyCopied(Function):
    """A function whose schema nothing changes, so that every run can share it."""

    __setattr__ = _set  # Agno sets seven attributes a run, and pydantic makes each one slow.

    def _per_run_copy(self) -> Self:
        twin = object.__new__(type(self))
        _set(twin, "__dict__", self.__dict__.copy())
        _set(twin, "__pydantic_fields_set__", self.__pydantic_fields_set__)
        _set(twin, "__pydantic_extra__", None)
        _set(twin, "__pydantic_private__", self.__pydantic_private__)
        return twin

    def context_and_agent(self) -> tuple[Any, Any]:
        """Read here, not injected, so that a tool may have an `agent` or `run_context` argument."""
        return self._run_context, self._agent or self._team


def bind(function: Function, agent: Any, context: Any) -> None:
    """Give a function what Agno passes to hooks as `agent`, `team` and `run_context`."""
    function._agent, function._team, function._run_context = agent, agent._team, context


class NoticesAgentOS(Agent):
    """An AgentOS sets one private attribute on its agents, team members and most of its steps."""

    @property
    def is_in_agent_os(self) -> bool:
        """Whether an AgentOS serves this agent."""
        return self._run_hooks_in_background is not None

    def on_joining_agent_os(self) -> None:
        """Called while each such AgentOS is being made, so an error here stops it."""

    @property
    def _run_hooks_in_background(self) -> bool | None:
        return vars(self).get("_run_hooks_in_background")

    @_run_hooks_in_background.setter
    def _run_hooks_in_background(self, value: bool | None) -> None:
        if value is not None:
            self.on_joining_agent_os()
        vars(self)["_run_hooks_in_background"] = value


def sql_table(db: Any, kind: str) -> Any:
    """One of a SQL database's tables, made if it is not there. An async one gives a coroutine."""
    return db._get_table(kind, create_table_if_not_found=True)


def redis_run_index(db: Any, session_id: str) -> Any:
    """The key of the sorted set that lists a session's runs."""
    return db._runs_by_session_index_key(session_id)


class KeepsCallIds(OpenAILike):
    """Agno would renumber calls, and a provider's own fields would no longer find theirs."""

    def _format_all_messages(self, messages: Any, compress_tool_results: bool = False) -> Any:
        return [self._format_message(each, compress_tool_results) for each in messages]


class ModelWithoutProvider(Model):
    """A model that only ever answers through `aresponse` and `aresponse_stream`."""

    def invoke(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError("Give that feature of Agno a model of its own.")

    ainvoke = invoke_stream = ainvoke_stream = invoke
    _parse_provider_response = _parse_provider_response_delta = invoke
