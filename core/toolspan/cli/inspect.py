"""`toolspan inspect`."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.text import Text
from rich.tree import Tree

from toolspan.agents.agent import Agent
from toolspan.agents.continuation import all_targets, targets_of
from toolspan.agents.task import Task
from toolspan.cli.project import Project
from toolspan.cli.terminal import compact, console, line, plain, print_json, reporting
from toolspan.runtime.plan import Plan
from toolspan.tools.tool import Tool

HandoffEdge = dict[str, Any]

_FOLLOW_STATE = "(instructions follow the state)"


@reporting()
def run(path: Path | None, backend: str | None, mermaid: bool, as_json: bool) -> None:
    chosen, adapter, plan = Project(path).load_app().prepare(backend, text_chat=True)
    agents: list[dict[str, Any]] = [
        {
            "name": name,
            "instructions": text if isinstance(text := each.sample.instructions, str) else None,
            "tools": [adapter.describe(tool) for tool in each.tools],
            "notes": _agent_notes(each.sample, plan.options_of(name, each.sample)),
            "tool_notes": [_tool_notes(tool) for tool in each.tools],
        }
        for name, each in plan.agents.items()
    ]
    handoffs = find_handoffs(plan)
    graph = as_mermaid(list(plan.agents), handoffs)
    if as_json:
        found = {"app": _app_settings(plan), "agents": agents, "handoffs": handoffs}
        print_json({"backend": chosen.name, **found, "mermaid": graph})
    elif mermaid:
        line(graph)
    else:
        line(plain(f"As the model sees it on {chosen.name}", "dim"))
        for key, value in _app_settings(plan).items():
            line(plain(f"{key}:", "green"), value if isinstance(value, str) else compact(value))
        for agent in agents:
            console.print(_agent_tree(agent), "")
        line(plain("Handoffs", "bold"))
        console.print(_handoff_tree(plan.entry.name, handoffs))


def _app_settings(plan: Plan) -> dict[str, Any]:
    """What holds for every agent, if it is set."""
    spec = plan.app_spec
    settings = {
        "instructions": _FOLLOW_STATE if callable(spec.instructions) else spec.instructions,
        "idle": spec.idle and asdict(spec.idle),
        "hints": list(spec.hints),
        "pronounce": spec.pronounce,
        "hooks": [name for name in ("on_start", "on_message", "on_end") if getattr(spec, name)],
    }
    return {key: value for key, value in settings.items() if value}


def _agent_notes(agent: Agent, options: Mapping[str, Any]) -> list[str]:
    notes = {
        "a task": isinstance(agent, Task),
        f"sees {agent.history_limit} earlier messages": agent.history_limit is not None,
        "a function chooses its tools": agent._chooser,
        f"options: {', '.join(options)}": options,  # Their values may be secret.
    }
    return [note for note, holds in notes.items() if holds]


def _tool_notes(tool: Tool) -> list[str]:
    notes = {
        "runs in the background": tool.background,
        "read-only": tool.read_only,
        "its choices follow the state": tool.has_choices,
        f"filler: {' / '.join(tool.fillers)}": tool.fillers,
    }
    return [note for note, holds in notes.items() if holds]


def find_handoffs(plan: Plan) -> list[HandoffEdge]:
    """The graph's edges. A tool annotated only with `Agent` may lead to any plain agent."""
    ways = [
        (source, tool.name, all_targets(tool.signature.targets, tool.function, type(source.sample)))
        for source in plan.agents.values()
        for tool in source.tools
    ]
    if on_start := plan.app_spec.on_start:
        ways.append((plan.entry, "on_start", all_targets(targets_of(on_start), on_start, None)))
    return [
        {"from": source.name, "tool": way, "to": target.name, "certain": cls is not Agent}
        for source, way, targets in ways
        for cls in targets
        for target in plan.agents.values()
        if (target is not source if cls is Agent else type(target.sample) is cls)
    ]


def as_mermaid(agents: list[str], handoffs: list[HandoffEdge]) -> str:
    """The graph as a Mermaid flowchart."""
    ids = {name: f"agent{number}" for number, name in enumerate(agents)}
    lines = ["flowchart LR", *(f'  {ids[name]}["{_escaped(name)}"]' for name in agents)]
    for edge in handoffs:
        arrow = "-->" if edge["certain"] else "-.->"
        lines.append(f'  {ids[edge["from"]]} {arrow}|"{edge["tool"]}"| {ids[edge["to"]]}')
    return "\n".join(lines)


def _escaped(name: str) -> str:
    return "".join(each if each.isalnum() or each in "_- " else f"#{ord(each)};" for each in name)


def _agent_tree(agent: dict[str, Any]) -> Tree:
    tree = Tree(plain(agent["name"], "bold magenta") + _notes(agent["notes"]))
    instructions = agent["instructions"]
    tree.add(plain(_FOLLOW_STATE if instructions is None else instructions, "italic"))
    for tool, notes in zip(agent["tools"], agent["tool_notes"], strict=True):
        name = plain(tool["name"], "bold cyan") + _notes(notes)
        branch = tree.add(name + plain(f"  {tool['description']}"))
        schema = tool["parameters"]
        for name, each in schema.get("properties", {}).items():
            mark = "" if name in schema.get("required", ()) else "?"
            branch.add(plain(f"{name}{mark}: ", "green") + plain(compact(each)))
        if "$defs" in schema:
            branch.add(plain(f"$defs: {compact(schema['$defs'])}"))
    return tree


def _notes(notes: list[str]) -> Text:
    return plain(f" ({'; '.join(notes)})" if notes else "", "dim")


def _handoff_tree(entry: str, handoffs: list[HandoffEdge]) -> Tree:
    root = Tree(plain(entry, "bold magenta"))
    waiting, drawn = [(entry, root)], {entry}
    for source, tree in waiting:
        for edge in (each for each in handoffs if each["from"] == source):
            arrow = plain(f"{edge['tool']} {'→' if edge['certain'] else '→ perhaps'} ")
            branch = tree.add(arrow + plain(edge["to"], "magenta"))
            if edge["to"] not in drawn:
                drawn.add(edge["to"])
                waiting.append((edge["to"], branch))
    return root
