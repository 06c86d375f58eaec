"""The settings of the built agent and of its runs that take effect. Any other one is refused."""

import dataclasses
import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any

from agno.agent import Agent
from agno.exceptions import InputCheckError

from toolspan import ConfigError
from toolspan_agno.models import RoutedModel

_ATTRIBUTES = {
    "identity": "id name model db user_id session_id metadata role team_id workflow_id",
    "state": """session_state overwrite_db_session_state enable_agentic_state dependencies
        add_session_state_to_context add_dependencies_to_context""",
    "prompt": """system_message system_message_role build_context description instructions
        use_instruction_tags expected_output additional_context markdown add_name_to_context
        add_datetime_to_context datetime_format timezone_identifier add_location_to_context
        context additional_input user_message_role build_user_context""",
    "history": """add_history_to_context num_history_runs num_history_messages
        max_tool_calls_from_history read_chat_history search_chat_history read_tool_call_history""",
    "memory": """memory_manager enable_agentic_memory update_memory_on_run add_memories_to_context
        session_summary_manager enable_session_summaries add_session_summary_to_context""",
    "knowledge": """knowledge knowledge_retriever knowledge_filters add_knowledge_to_context
        enable_agentic_knowledge_filters references_format search_knowledge update_knowledge
        add_search_knowledge_instructions skills cache_callables callable_knowledge_cache_key""",
    "calls": "tool_hooks tool_call_limit tool_choice pre_hooks post_hooks",
    "media": "send_media_to_model store_media",
    "output": """input_schema output_schema parse_response structured_outputs use_json_mode
        parser_model parser_model_prompt followups num_followups followup_model
        save_response_to_file""",
    "events": "stream stream_events store_events events_to_skip debug_mode debug_level telemetry",
}
ATTRIBUTES = frozenset(" ".join(_ATTRIBUTES.values()).split())

_RUN_OPTIONS = """input images audio videos files run_id session_id user_id metadata run_context
    session_state dependencies knowledge_filters output_schema stream stream_events
    yield_run_output debug_mode add_history_to_context add_dependencies_to_context
    add_session_state_to_context"""
RUN_OPTIONS = frozenset(_RUN_OPTIONS.split())

# What Agno or `build` sets these to, which is as good as their default.
_HARMLESS = {"checkpoint": "runs", "offload_tool_results": False}


@cache
def _unsupported_attributes() -> dict[str, tuple[Any, ...]]:
    """Each attribute that is not allowed, with the values that leave it unused."""
    blank = Agent(telemetry=False, resolve_in_context=False)
    names = {*vars(blank), *(field.name for field in dataclasses.fields(Agent))}
    fixed = sorted(name for name in names - ATTRIBUTES - {"tools"} if not name.startswith("_"))
    return {name: (default := getattr(blank, name), _HARMLESS.get(name, default)) for name in fixed}


@cache
def _unsupported_options() -> dict[str, Any]:
    """Agno's run options that are not allowed, with their defaults. Other keywords go to hooks."""
    methods = (Agent.arun, Agent.acontinue_run)
    parameters = (
        each for method in methods for each in inspect.signature(method).parameters.values()
    )
    return {each.name: each.default for each in parameters if each.name not in RUN_OPTIONS}


def check_attributes(agent: Agent, tools: list[Any]) -> None:
    """Raises `ConfigError` for a setting that would be ignored, or would repeat a tool."""
    changed = [] if agent.tools == tools else ["tools"]
    changed += [
        k for k, unused in _unsupported_attributes().items() if getattr(agent, k) not in unused
    ]
    if isinstance(agent.model, RoutedModel):
        changed += [f"model.{name}" for name in agent.model.unused_changes()]
    if changed:
        raise ConfigError(
            f"A built app cannot have its {' or '.join(changed)} set. Change the App, or use "
            "export_tools in an Agno agent of your own."
        )


def check_options(options: Mapping[str, Any]) -> None:
    """Raises `InputCheckError` for an option that would repeat or rewind what a run has done."""
    fixed = _unsupported_options()
    if given := [name for name, each in options.items() if each and each != fixed.get(name, each)]:
        raise InputCheckError(f"A toolspan app does not take {' or '.join(given)}. Leave it out.")
