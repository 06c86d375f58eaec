"""`toolspan inspect`."""

from pathlib import Path
from typing import Any

from rich.tree import Tree

from toolspan.agents.agent import Agent
from toolspan.cli.project import Project
from toolspan.cli.terminal import compact, console, line, plain, print_json, reporting
from toolspan.runtime.plan import Plan

Handoff = dict[str, Any]


@reporting()
def run(path: Path | None, backend: str | None, mermaid: bool, as_json: bool) -> None:
    chosen, adapter, plan = Project(path).load_app().prepare(backend, text_chat=True)
    agents: list[dict[str, Any]] = [
        {
            "name": name,
            "instructions": text if isinstance(text := each.sample.instructions, str) else None,
            "tools": [adapter.describe(tool) for tool in each.tools],
        }
        for name, each in plan.agents.items()
    ]
    handoffs = find_handoffs(plan)
    graph = as_mermaid(list(plan.agents), handoffs)
    if as_json:
        print_json(
            {"backend": chosen.name, "agents": agents, "handoffs": handoffs, "mermaid": graph}
        )
    elif mermaid:
        line(graph)
    else:
        line(plain(f"As the model sees it on {chosen.name}", "dim"))
        for agent in agents:
            console.print(_agent_tree(agent), "")
        line(plain("Handoffs", "bold"))
        console.print(_handoff_tree(plan.entry.name, handoffs))


def find_handoffs(plan: Plan) -> list[Handoff]:
    """The graph's edges. A tool annotated only with `Agent` may lead to any plain agent."""
    return [
        {"from": source.name, "tool": tool.name, "to": target.name, "certain": cls is not Agent}
        for source in plan.agents.values()
        for tool in source.tools
        for cls in tool.signature.targets
        for target in plan.agents.values()
        if (target is not source if cls is Agent else type(target.sample) is cls)
    ]


def as_mermaid(agents: list[str], handoffs: list[Handoff]) -> str:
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
    tree = Tree(plain(agent["name"], "bold magenta"))
    instructions = agent["instructions"]
    tree.add(
        plain("(instructions follow the state)" if instructions is None else instructions, "italic")
    )
    for tool in agent["tools"]:
        branch = tree.add(plain(tool["name"], "bold cyan") + plain(f"  {tool['description']}"))
        schema = tool["parameters"]
        for name, each in schema.get("properties", {}).items():
            mark = "" if name in schema.get("required", ()) else "?"
            branch.add(plain(f"{name}{mark}: ", "green") + plain(compact(each)))
        if "$defs" in schema:
            branch.add(plain(f"$defs: {compact(schema['$defs'])}"))
    return tree


def _handoff_tree(entry: str, handoffs: list[Handoff]) -> Tree:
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
