"""Opens format 1, which held each agent as its constructor's arguments and its later changes.

So the constructors run once more here. The next dump writes the current format.

Only 0.1.0 wrote format 1. This module must stay while an Agno database may hold such a session.
So must the `v1` tag in classes.py, the renaming of `cues` in envelope.py, and `unused_name`.
"""

from functools import partial
from typing import Any

from toolspan.agents.instances import AgentInstances
from toolspan.agents.registry import unused_name
from toolspan.objects.classes import IMMUTABLE_BASES, is_holder, layout_of
from toolspan.objects.contents import FIELDS_SET, attributes_of, is_live, is_value, items_of
from toolspan.objects.copying import copy_class_members
from toolspan.objects.paths import paths_in
from toolspan.state.baselines import AGENT_SETTINGS
from toolspan.state.nodes import MISSING, Node
from toolspan.state.reader import Reader
from toolspan.tools.holder import ToolHolder, holder_of, next_serial
from toolspan.tools.tool import Tool

Address = tuple[Any, ...]
"""`("agent", name)`, `("toolset", name)` or `("made", number)`, and then perhaps a part's name."""

_SEQUENCES = ("tuple", "set", "frozenset", "deque")
_MAPPINGS = ("dict", "OrderedDict", "Counter", "defaultdict")


def _upgraded(node: Any) -> Any:
    """A value in the current format's spelling."""
    if type(node) is list:
        return list(map(_upgraded, node))
    if type(node) is not dict:
        return node
    if "$" not in node:
        return {key: _upgraded(each) for key, each in node.items()}
    tag, value, of = node["$"], _upgraded(node["v"]), node.get("of")
    if tag in _SEQUENCES:
        return {"$": tag, "items": value, "v": {"maxlen": of} if of is not None else {}}
    if tag in _MAPPINGS:
        module = "decimal" if of == "Decimal" else "builtins"
        factory = {"default_factory": {"$": "class", "v": f"{module}:{of}"}} if of else {}
        return {"$": tag, "items": [each for pair in value for each in pair], "v": factory}
    if tag == "namespace":
        return {"$": "SimpleNamespace", "v": value}
    if tag == "object":
        if type(value) is dict and FIELDS_SET in value:
            value[FIELDS_SET] = "\n".join(value[FIELDS_SET])
        return {"$": of, "v": value, "value": value}  # An enum takes the second.
    return {"$": "v1" if tag == "named" else tag, "v": value}


class Format1Reader(Reader):
    def open(self, instances: AgentInstances, contents: Node) -> None:
        contents, self._instances = _upgraded(contents), instances
        self._stored = {tuple(record["at"]): record for record in contents["holders"]}
        self._holders: dict[Address, Any] = {}
        self._made_tools: dict[int, dict[str, Tool]] = {}
        if contents["agent"] not in instances:
            raise ValueError(f"its agent {contents['agent']!r} is no longer declared")
        # These are allocated first, as anything may refer to them.
        self._unconstructed = {at: each for at, each in self._stored.items() if "arguments" in each}
        for address, record in self._unconstructed.items():
            spec = instances.registry.agents[record["agent"]] if "agent" in record else None
            cls = type(spec.sample) if spec else self._baselines.classes.find(record["class"])
            self._holders[address] = cls.__new__(cls)
        self._read_userdata(contents)
        for address, record in self._stored.items():
            self._construct(address)
            self._apply(self._at(address), record)
            for name, changes in record.get("parts", {}).items():
                self._apply(self._at((*address, name)), changes)
        self.finish()
        seats = {at[1]: at for at in self._holders if at[0] == "agent" and len(at) == 2}
        for name, address in (seats | contents["seats"]).items():
            instances.bound[name] = instances.adopt(self._at(tuple(address)))
        instances.set_stack([instances.bind(contents["agent"])])
        for agent, tools in self.replacements:
            instances.adopt(agent).set_tools(tools)

    def _read_tagged(self, tag: str, node: Node) -> Any:
        if tag == "v1":
            return self._gap_if_missing(self._named(*node["v"]))
        return super()._read_tagged(tag, node)

    def _read_userdata(self, contents: Node) -> None:
        instances = self._instances
        if "userdata" in contents:
            instances.session.userdata = self.read(contents["userdata"])
        else:
            instances.session.userdata = userdata = instances.shared.make_userdata()
            instances.note_constructed(userdata, instances.shared.userdata)
            vars(userdata).update(self.read(contents["userdata_attributes"]))
        self.finish()

    def _apply(self, holder: Any, changes: Node) -> None:
        if holder is not MISSING:
            vars(holder).update(self.read(changes.get("data", {})))
            for name in changes.get("deleted", ()):
                vars(holder).pop(name, None)
            if "tools" in changes:
                self.replacements.append((holder, self.read(changes["tools"])))
        elif data := changes.get("data"):
            self._dropped.add(f"{', '.join(data)} of a toolset that the app no longer has")

    def _at(self, address: Address) -> Any:
        instances, (kind, key, *part) = self._instances, address
        if part:
            self._construct((kind, key))
            self._at((kind, key))
        elif address not in self._holders:
            since = next_serial()
            if kind != "toolset":
                name = key if kind == "agent" else self._stored[address]["agent"]
                self._note(address, instances.construct(instances.registry.agents[name]), since)
            elif template := instances.registry.templates.get(key):
                own = instances.templates.own(template)
                self._note(address, own, own._serial)
        return self._holders.get(address, MISSING)

    def _construct(self, address: Address) -> None:
        if (record := self._unconstructed.pop(address, None)) is None:
            return
        instances, holder, since = self._instances, self._holders[address], next_serial()
        args, kwargs = self.read(record["arguments"])
        self.finish()
        holder._call = instances.private_copy(partial(type(holder), *args, **kwargs))  # type: ignore[misc]
        before = self._contents_of(instances.session.userdata)
        try:
            holder.__init__(*args, **kwargs)
        except Exception:  # It may read userdata that has changed since, such as an emptied cart.
            if not record.get("like_sample"):
                raise
            sample = instances.registry.agents[record["agent"]].sample
            settings = {k: v for k, v in vars(sample).items() if k in AGENT_SETTINGS}
            self.fill(holder, settings | {"_given": list(sample._given)})
            copy_class_members(holder)
        holder._is_local = False
        instances.note_constructed(instances.templates.localised(holder), None)
        for each in before:  # Its writes to userdata were stored when it first ran.
            self.fill(*each)
        self._note(address, holder, since)

    def _contents_of(self, userdata: Any) -> list[tuple[Any, dict[str, Any], list[Any]]]:
        def is_foreign(value: Any) -> bool:
            return is_holder(value) or bool(self._names.name_of(value))

        return [
            (each, attributes_of(each), items_of(each))
            for _, each in paths_in(userdata, skip=is_foreign)
            if not (
                is_value(each) or is_live(each) or layout_of(type(each)).base in IMMUTABLE_BASES
            )
        ]

    def _note(self, address: Address, root: ToolHolder, since: int) -> None:
        """Give addresses to a holder and to the parts that its constructor has just made."""
        self._holders[address], parts = root, dict[str, ToolHolder]()
        # The copy of a template that no sample has was counted as a part.
        copies, declared = self._instances.templates.copies, self._instances.registry.templates
        known = {id(copies.get(id(each))) for each in declared.values()}
        known.update(map(id, self._holders.values()))
        waiting = [root]
        for holder in waiting:
            held = [each for each in holder._held() if isinstance(each, Tool)]
            given = [each for each in holder._given if not isinstance(each, ToolHolder)]
            tools = (*held, *self._instances.flattener.offered(given))
            self._made_tools[id(holder)] = {tool.name: tool for tool in tools}
            for part in map(holder_of, holder._held()):
                if part is not None and part._serial > since and id(part) not in known:
                    known.add(id(part))
                    waiting.append(parts.setdefault(unused_name(part, parts), part))
        self._holders |= {(*address, name): part for name, part in parts.items()}

    def _named(self, kind: str, *name: Any) -> Any:
        userdata = self._instances.session.userdata
        match kind, *name:
            case ["userdata"]:
                return userdata
            case ["userdata", key]:
                return userdata[key] if isinstance(userdata, dict) else getattr(userdata, key)
            case ["dependency", key]:
                return self._names.named(key)
            case ["template", key]:
                return self._names.named(f"agent:{key}")
            case ["declared", key, owner]:
                return self._names.named(f"tool:{owner}.{key}")
            case ["holder", *address]:
                return self._at(tuple(address))
            case ["method", attribute, *address]:
                return getattr(self._at(tuple(address)), attribute, MISSING)
            case ["tool", key, *address]:
                self._construct(tuple(address))
                holder = self._at(tuple(address))
                return self._made_tools.get(id(holder), {}).get(key, MISSING)
        raise ValueError(f"it names a {kind}, which format 1 does not have")
