"""A conversation's userdata, agents and toolsets, to JSON data and back."""

from collections.abc import Callable
from typing import Any

from toolspan.agents.agent import Agent
from toolspan.agents.instances import BoundAgent
from toolspan.state.addresses import Entry
from toolspan.state.codec import UnstorableError, is_data, step
from toolspan.state.travelling import TravellingCast
from toolspan.tools.holder import next_birth
from toolspan.types.errors import StateError
from toolspan.types.limits import MAX_STATE_BYTES

Record = dict[str, Any]


def write_contents(cast: TravellingCast, active: str) -> Record:
    """The part of the state that users' code can make unstorable. Raises `StateError`."""
    cast.codec.room, cast.reached = MAX_STATE_BYTES, {}
    try:
        with step("userdata"):
            contents = {"agent": active, **_write_userdata(cast)}
        return contents | _write_holders(cast)
    except UnstorableError as error:
        raise StateError(
            f"The state cannot be stored: {error.path} {error.reason}. Keep plain data, "
            "dataclasses or pydantic models there, and live objects in App(dependencies=...)."
        ) from None


def _write_userdata(cast: TravellingCast) -> Record:
    userdata = cast.session.userdata
    cast.references.begin(inside_userdata=True)
    if is_data(userdata) or not hasattr(userdata, "__dict__"):
        return {"userdata": cast.codec.write_contents(userdata)}
    return {"userdata_attributes": cast.codec.write_fields(vars(userdata))}


def _write_holders(cast: TravellingCast) -> Record:
    """Only what can still be reached, so that agents that were replaced do not pile up."""
    cast.references.begin(inside_userdata=False)
    seats = {name: cast.reach(member.agent).address for name, member in list(cast.members.items())}
    cast.reached |= {
        k: e for k, e in cast.directory.by_address.items() if len(k) == 2 and k[0] == "toolset"
    }
    records: dict[Entry, Record] = {}
    while waiting := [entry for entry in cast.reached.values() if entry not in records]:
        records |= {entry: _record(cast, entry) for entry in waiting}
    # Oldest first, so that a constructor finds its arguments whole.
    ordered = sorted(records, key=lambda entry: (entry.address[0] == "made", entry.holder._born))
    return {
        "seats": {name: address for name, address in seats.items() if address != ("agent", name)},
        "holders": [{"at": entry.address, **records[entry]} for entry in ordered if records[entry]],
    }


def _record(cast: TravellingCast, entry: Entry) -> Record:
    holder, codec = entry.holder, cast.codec
    record = _changes(cast, entry)
    if entry.address[0] == "made":
        if isinstance(holder, Agent) and (declared := cast.registry.declaration_of(holder)):
            record["agent"] = declared.name
            if type(holder) is not Agent and cast.is_like_sample(entry, declared):
                record["like_sample"] = True
        else:
            record["class"] = cast.classes.name(type(holder))
        if type(holder) is not Agent:
            named = cast.references.ids()

            def as_given(value: Any) -> Any:
                return value if id(value) in named else holder._snapshots.get(id(value), value)

            args, kwargs = holder._arguments
            with step(f"{_path(holder)}.arguments"):
                by_name = {name: as_given(value) for name, value in kwargs.items()}
                record["arguments"] = [codec.write(list(map(as_given, args))), codec.write(by_name)]
    parts = {key: _changes(cast, part) for key, part in entry.parts.items()}
    if parts := {key: changes for key, changes in parts.items() if changes}:
        record["parts"] = parts
    return record


def _changes(cast: TravellingCast, entry: Entry) -> Record:
    holder, attributes = entry.holder, entry.holder._attributes()
    record: Record = {"deleted": sorted(gone)} if (gone := entry.names - attributes.keys()) else {}
    data = {k: v for k, v in attributes.items() if not _comes_back(cast, entry, k, v)}
    member = getattr(holder, "_place", None)
    replacement = member.replacement if isinstance(member, BoundAgent) else None
    if data or replacement is not None:
        with step(_path(holder)):
            record["data"] = cast.codec.write_fields(data)
            if replacement is not None:
                record |= cast.codec.write_fields({"tools": replacement})
    return record


def _comes_back(cast: TravellingCast, entry: Entry, name: str, value: Any) -> bool:
    """Whether an attribute need not be stored. A class's cache of clients just starts afresh."""
    if name in entry.defaults:
        return value == entry.holder._defaults[name] or cast.is_rebuilt(entry.holder, name, value)
    return entry.rebuilt.get(name, ...) is value


def _path(holder: Any) -> str:
    return f"agents[{holder.name!r}]" if isinstance(holder, Agent) else f"toolsets[{holder.id!r}]"


def read_contents(
    cast: TravellingCast, text: str, contents: Record, fresh: Callable[[], Any]
) -> None:
    """Fill an empty cast and its session. `fresh` makes userdata of an ordinary class."""
    records = {tuple(record["at"]): record for record in contents["holders"]}
    for address, record in records.items():  # These come first, as anything may refer to them.
        if address[0] == "made":
            _allocate(cast, address, record)
    if "userdata" in contents:
        cast.session.userdata = cast.codec.read_from(text, contents["userdata"])
    else:
        cast.session.userdata = userdata = fresh()
        vars(userdata).update(cast.codec.read_from(text, contents["userdata_attributes"]))

    replaced = []
    for address, record in records.items():
        entry = cast.constructed(cast.at(address))
        parts = [(cast.at((*address, key)), each) for key, each in record.get("parts", {}).items()]
        for each, changes in [(entry, record), *parts]:
            vars(each.holder).update(cast.codec.read(changes.get("data", {})))
            for name in changes.get("deleted", ()):
                vars(each.holder).pop(name, None)
            replaced += [(each.holder, changes["tools"])] if "tools" in changes else []
    for name, address in contents["seats"].items():
        cast.members[name] = cast.adopt(cast.at(tuple(address)).holder)
    for kind, name in records:  # Only members are stored again, so inactive agents must be too.
        if kind == "agent":
            cast.member(name)
    for agent, tools in replaced:
        cast.adopt(agent).replace_tools(cast.codec.read(tools))


def _allocate(cast: TravellingCast, address: tuple[Any, ...], record: Record) -> None:
    if "arguments" in record:
        agent = cast.registry.agents[record["agent"]] if "agent" in record else None
        cls = type(agent.sample) if agent else cast.classes.find(record["class"])
        cast.unconstructed[cast.directory.add(cls.__new__(cls), address)] = record
    else:
        since, declared = next_birth(), cast.registry.agents[record["agent"]]
        cast.directory.survey(cast.directory.add(cast.construct(declared), address), since)
