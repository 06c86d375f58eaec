"""A conversation's userdata, agents and toolsets, stored as what they hold and opened again."""

import logging
from functools import partial
from typing import Any, TypeVar

from toolspan.agents.agent import Agent
from toolspan.agents.instances import AgentInstances
from toolspan.agents.shared import SharedObjects
from toolspan.agents.tables import SharedToolList
from toolspan.context.session import LiveSession
from toolspan.objects.classes import is_holder
from toolspan.objects.contents import reachable
from toolspan.objects.copying import Copier
from toolspan.objects.live_data import is_iterator
from toolspan.state.baselines import Baseline, Baselines
from toolspan.state.envelope import Envelope, Progress
from toolspan.state.format1 import Format1Reader
from toolspan.state.names import Names
from toolspan.state.nodes import MISSING, Node, class_or_none, is_as_declared
from toolspan.state.oversize import encode_within_limit
from toolspan.state.problems import Loss, describe
from toolspan.state.reader import Reader
from toolspan.state.recipes import Recipe, Recipes
from toolspan.state.secrets import masked, secret_arguments, texts_in, unmasked
from toolspan.state.writer import Writer
from toolspan.tools.holder import ToolHolder
from toolspan.tools.toolset import Toolset
from toolspan.types.errors import DefinitionError, StateError, UnsupportedError

log = logging.getLogger("toolspan")
R = TypeVar("R", bound=Reader)


class StoredInstances(AgentInstances):
    """A conversation's agents and userdata, which can be dumped to text and opened from it."""

    def __init__(self, shared: SharedObjects, session: LiveSession, baselines: Baselines) -> None:
        super().__init__(shared, session)
        self.baselines, self.names = baselines, Names(self)
        self.recipes = Recipes(self._construct_again, set(self.names.ids), self.names.is_shared)
        self.private_copy = self._private_copy
        self._reported: dict[int, Any] = {}
        self._last_stored: str | None = None

    def open(self, text: str | None) -> Progress:
        """Fill the session from stored state, or else begin anew. Raises `StateError`."""
        self._last_stored = text
        if text is None:
            self.begin()
            return Progress()
        try:
            envelope = Envelope.decode(text)
            if envelope.secrets:
                self._last_stored = unmasked(text, envelope.secrets, self.names.secrets)
                envelope = Envelope.decode(self._last_stored)
            self.session.turn, self.session.notes = envelope.turn, envelope.notes
            self.is_stale = envelope.is_stale
            if envelope.contents is None:
                self.begin()
            elif envelope.version == 1:
                (reader := self._reader(Format1Reader)).open(self, envelope.contents)
                reader.log_dropped(self.session.id)
            else:
                self._read(envelope.contents)
        except Exception as error:
            reason = error if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
            raise StateError(f"The stored state cannot be opened: {reason}.") from error
        return envelope.progress

    def _reader(self, cls: type[R]) -> R:
        return cls(self.templates, self.names, self.baselines, self.recipes)

    def _read(self, contents: Node) -> None:
        reader = self._reader(Reader)
        reader.load(table := contents["table"], contents["recipes"])
        for stored_name, node in contents["copies"].items():
            name = self.shared.toolsets.current(stored_name)
            if (template := self.shared.by_name.get(name)) is None:
                continue
            if name != stored_name and class_or_none(table[node["v"]], self.baselines) is not type(
                template
            ):
                continue  # A toolset of another class has replaced it.
            if (own := reader.read(node)) is not MISSING:
                self.templates.add(template, own)
        reader.refill()
        removed = contents["agents"].keys() - self.registry.agents.keys()
        for name in removed:
            node = contents["agents"][name]
            is_in_use = any(frame["agent"] == node for frame in contents["stack"])
            # Unless the app has fewer agents now, it may have been renamed and still need its data.
            may_be_renamed = len(self) >= contents["declared"]
            if is_in_use or (may_be_renamed and not is_as_declared(table[node["v"]])):
                raise ValueError(f"its agent {name!r} is no longer declared")
        agents = {k: reader.read(v) for k, v in contents["agents"].items() if k not in removed}
        stack = [reader.read(frame["agent"]) for frame in contents["stack"]]
        self.session.userdata = userdata = reader.read(contents["userdata"])
        self.session.adapter_data = reader.read(contents["adapter_data"])
        reader.finish()
        reader.log_dropped(self.session.id)
        self.recipes.recorded[id(userdata)] = userdata
        self.recipes.tabled.update(map(id, reader.objects.values()))
        self.bound = {name: self.adopt(agent) for name, agent in agents.items()}
        self.stack = list(map(self.adopt, stack))
        for agent, tools in reader.replacements:
            if self.registry.declaration_of(agent):
                self.adopt(agent).set_tools(tools)
        for cached in reader.cached:
            self.recipes.cached.restore(*cached)

    def dump(self, progress: Progress) -> tuple[str, StateError | None]:
        """The state as text, and an error if any of it had to be left out."""
        text, error = self._encode(progress)
        return masked(text, self.names.secrets), error

    def _encode(self, progress: Progress) -> tuple[str, StateError | None]:
        envelope = Envelope(progress, self.session.turn, self.session.notes, None)
        try:
            contents, lost = self._write()
            envelope = envelope._replace(contents=contents, is_stale=self.is_stale)
            self._last_stored, too_large = encode_within_limit(envelope, self._last_stored)
        except Exception as error:
            # Progress and notes move on all the same, or a used approval would come back.
            last = Envelope.decode(self._last_stored) if self._last_stored else envelope
            kept = last.contents if self._last_stored else None
            stale = envelope._replace(contents=kept, version=last.version, is_stale=True)
            reason = error if isinstance(error, StateError) else repr(error)
            message = f"The state cannot be stored: {reason}. No more tools will run on it."
            return stale.encode().decode(), StateError(message)
        lost += self.recipes.switched
        problems = [*self._describe_new(lost), *too_large]
        if not problems:
            return self._last_stored, None
        message = f"A value cannot be stored: {' '.join(problems)} The rest of the state is kept."
        return self._last_stored, StateError(message)

    def _writer(self) -> Writer:
        return Writer(self.names, self.baselines, self.recipes, self._baseline_of)

    def _write(self) -> tuple[Node, list[Loss]]:
        session, names = self.session, self.shared.by_id
        if type(session.userdata) is type(self.shared.userdata):  # A tool may have replaced it.
            self.note_constructed(session.userdata, self.shared.userdata)
        if type(session.userdata) is not dict:
            # Only objects in the table skip the fast path, which ignores baselines.
            self.recipes.tabled.add(id(session.userdata))
        while True:
            write = (writer := self._writer()).write
            copies = self.templates.copies.copy().items()
            contents = {
                "userdata": write(session.userdata),
                "adapter_data": write(session.adapter_data),
                "agents": {name: write(each.agent) for name, each in self.bound.copy().items()},
                "stack": [{"agent": write(each.agent)} for each in self.unfinished],
                "copies": {names[key]: write(own) for key, own in copies if key in names},
                "declared": len(self),
            }
            contents["table"], contents["recipes"] = writer.finish()
            if not writer.table.must_repeat:
                return contents, writer.lost

    def _baseline_of(self, value: Any) -> Baseline | None:
        """The baseline from the object's own sample or recipe, if it has either."""
        sample = None
        if is_holder(value):
            spec = self.registry.declaration_of(value) if isinstance(value, Agent) else None
            sample = spec.sample if spec else self.templates.originals.get(id(value))
            if isinstance(value, ToolHolder):
                self.note_constructed(value, sample if type(value) is Agent else None)
        elif value is self.session.userdata:
            sample = self.shared.userdata
        if type(sample) is type(value):
            return self.baselines.by_name.get(self.shared.by_id.get(id(sample), ""))
        made = self.recipes.supplier(value)
        return made.baseline if made else None

    def _describe_new(self, lost: list[Loss]) -> list[str]:
        """Sentences on those of the losses that have not been reported yet."""
        if not (new := [each for each in lost if id(each.value) not in self._reported]):
            return []
        self._reported |= {id(each.value): each.value for each in new}
        roots = {"userdata": self.session.userdata, **self.session.adapter_data}
        roots |= {f"agents[{name!r}]": each.agent for name, each in self.bound.items()}
        roots |= {type(each).__name__: each for each in self.recipes.recorded.values()}
        return describe(new, roots)

    def note_constructed(self, value: Any, sample: Any) -> None:
        if id(value) in self.recipes.recorded or (sample is None and not hasattr(value, "_call")):
            return
        source = sample if sample is not None and id(sample) in self.shared.by_id else value._call
        self._import_toolkits(value)
        arguments = set(map(id, reachable(source))) if isinstance(source, partial) else set()

        def is_foreign(each: Any) -> bool:
            if id(each) in arguments or type(each) is SharedToolList or self.names.name_of(each):
                return True
            return bool(arguments) and isinstance(each, ToolHolder) and each._serial < value._serial

        recipe = self.recipes.record_live_objects(value, source, is_foreign)
        if arguments and recipe.made:
            self._withhold_secrets(recipe)

    def _withhold_secrets(self, recipe: Recipe) -> None:
        """Keep a constructor's secrets out of the state, unless named or already in userdata."""
        names, made = self.names, [each.value for each in recipe.made if each.original]
        for secret, clients in secret_arguments(recipe.source, made, names.is_shared).items():
            data = (text for _, text in texts_in(self.session.userdata, names.is_shared))
            if not (names.has_name_for(secret) or secret in data):
                names.withheld.add(secret)
                self.recipes.remove(clients)
                self.recipes.with_secrets |= {id(each): each for each in clients}

    def _import_toolkits(self, holder: Any) -> Any:
        """Import the holder's toolkits, since until then a new kind is mistaken for a client."""
        for each in holder._given if isinstance(holder, ToolHolder) else ():
            if isinstance(each, Toolset):
                self._import_toolkits(each)
            elif not callable(each):
                list(self.flattener.offered([each]))
        return holder

    def _private_copy(self, value: Any) -> Any:
        def shared(each: Any) -> Any:
            return each if self.names.is_shared(each) and self.names.name_of(each) else None

        return Copier(shared).copy(value)

    def _construct_again(self, source: Any) -> Any:
        """What a recipe's source makes. Nothing of this conversation's own is given to it."""
        if isinstance(source, partial):
            return self._import_toolkits(self._private_copy(source)())
        if source is self.shared.userdata:
            return self.shared.make_userdata()
        spec = self.registry.declaration_of(source) if isinstance(source, Agent) else None
        made = spec.source() if spec and callable(spec.source) else source
        is_new = isinstance(made, Agent) and not (made._place or self.templates.is_template(made))
        made = made if is_new else self.templates.first_call(made, lambda each: each)()
        return self._import_toolkits(made)

    def check_replacement(self, tools: list[Any]) -> None:
        known = self.registry.by_tool_name
        refused = [each for each in self.flattener.offered(tools) if each.name not in known]
        for source in (each for each in tools if not isinstance(each, Toolset)):
            (writer := self._writer()).write(source)
            refused += self.flattener.offered([source]) if writer.lost else ()
        if refused:
            error = UnsupportedError(
                f"update_tools got {refused[0].name!r}, which the app does not declare, and this "
                "backend cannot store code. List it in App(tools=[...]), or use enabled=."
            )
            log.error("%s", error)
            raise error


def check_storable(shared: SharedObjects, backend: str) -> None:
    """Refuse an iterator that a constructor makes, as each request would start it afresh."""
    for name, value in shared.samples.items():
        kind, _, path = name.partition(":")
        owner = shared.by_name.get(name.rpartition(".")[0])
        if is_iterator(value) and kind != "toolkit" and type(owner) not in (Agent, Toolset):
            raise DefinitionError(
                f"{path or name} is an iterator, whose place cannot be stored, and {backend} "
                "stores state. Keep a list and an index there, or a number."
            )
