"""Conversations in progress survive a deploy."""

import json
import threading
from collections import namedtuple
from dataclasses import dataclass, make_dataclass
from uuid import uuid4

import pytest
from pydantic import (
    BaseModel,
)

from toolspan import (
    Agent,
    App,
    RunContext,
    StateError,
    Toolset,
    function_tool,
)


def look(ctx: RunContext):
    return "Fine."


def record(kind, **fields):
    body = {"__annotations__": dict.fromkeys(fields, object), **fields}
    if kind == "tuple":
        return namedtuple("Order", fields, defaults=fields.values())
    if kind == "model":
        return type("Order", (BaseModel,), body)
    if kind == "plain":
        return type("Order", (), {"__init__": lambda self: vars(self).update(fields)})
    return dataclass(type("Order", (), body), slots=kind == "slots")


@pytest.mark.parametrize("kind", ["dataclass", "slots", "tuple", "model", "plain"])
async def test_a_field_is_added_and_another_removed(Replica, kind):
    state = (await Replica(App(Agent(), userdata=record(kind, a=5, b=6))).open()).dump()
    newer = Replica(App(Agent(), userdata=record(kind, a=0, c=7)), state)
    await newer.call("look")
    userdata = (await newer.open()).session.userdata
    assert (userdata.a, userdata.c, newer.errors) == (5, 7, [])


@pytest.mark.parametrize("kind", ["dataclass", "model"])
async def test_a_long_list_of_records_gains_a_field(Replica, kind):
    def make(cls):
        return App(Agent(), userdata=lambda: [cls(a=[n]) for n in range(40)])

    state = (await Replica(make(record(kind, a=0, b=6))).open()).dump()
    rows = (await Replica(make(record(kind, a=0, c=7)), state).open()).session.userdata
    assert [(row.a, row.c) for row in rows] == [([n], 7) for n in range(40)]


async def test_a_removed_field_is_there_again_after_a_rollback(Replica):
    state = (await Replica(App(Agent(), userdata=record("dataclass", a=1, b=7))).open()).dump()
    state = (await Replica(App(Agent(), userdata=record("dataclass", a=0)), state).open()).dump()
    back = await Replica(App(Agent(), userdata=record("dataclass", a=0, b=0)), state).open()
    assert vars(back.session.userdata) == {"a": 1, "b": 7}


async def test_a_new_field_with_no_value_is_refused(Replica):
    state = (await Replica(App(Agent(), userdata=lambda: [record("slots", a=1)()])).open()).dump()
    order = make_dataclass("Order", ["a", "b"])
    with pytest.raises(StateError, match=r"no value for Order\.b"):
        await Replica(
            App(Agent(), userdata=make_dataclass("Call", [("order", order, None)])), state
        ).open()


def shop(is_new, with_lock):
    class Offers(Toolset):
        @function_tool
        def offer(self):
            self.is_used = True

    class Cart(Toolset):
        def __init__(self):
            self.items = []

        @function_tool
        def put(self):
            self.items.append(1)
            return len(self.items)

    class Returns(Toolset):
        @function_tool
        def give_back(self):
            self.count = getattr(self, "count", 0) + 1
            return self.count

    def old_tool(): ...

    def new_tool():
        return "New."

    class Desk(Agent):
        def __init__(self):
            tools = [Returns(), new_tool, Cart()] if is_new else [old_tool, Cart(), Offers()]
            super().__init__("New." if is_new else "Old.", tools=tools)
            self.lock = threading.Lock() if with_lock else None
            vars(self).update({"tries": []} if is_new else {"coupon": record("slots", a=1)()})

        @function_tool
        def again(self):
            self.tries.append(1)
            return len(self.tries)

    return App(Desk)


@pytest.mark.parametrize("with_lock", [False, True])
async def test_tools_toolsets_and_attributes_come_and_go(Replica, with_lock):
    old = Replica(shop(False, with_lock))
    for name in ("put", "offer"):
        await old.call(name)
    app = shop(True, with_lock)
    for _ in range(2):
        new = Replica(app, old.state)
        view = (await new.open()).view()
        assert {each.name for each in view.tools} == {"give_back", "new_tool", "put", "again"}
        names = ("put", "give_back", "give_back", "again", "again", "new_tool")
        assert [await new.call(name) for name in names] == ["2", "1", "2", "1", "2", "New."]
        assert (view.instructions, new.errors) == ("New.", [])


async def test_a_tool_that_update_tools_gave_is_removed(Replica):
    def more(ctx: RunContext):
        ctx.agent.update_tools([more, look])

    old = Replica(App(Agent(tools=[more]), tools=[look]))
    await old.call("more")

    def more(): ...

    view = (await Replica(App(Agent(tools=[more])), old.state).open()).view()
    assert [each.name for each in view.tools] == ["more"]


async def test_an_inactive_agent_may_be_removed_but_not_renamed(Replica):
    conversation = await Replica(App(Agent(), agents=[Agent(name="old")])).open()
    conversation.session.agents["old"].paid = True
    state = conversation.dump()
    assert (await Replica(App(Agent()), state).open()).agent == "agent"
    with pytest.raises(StateError, match="'old' is no longer declared"):
        await Replica(App(Agent(), agents=[Agent(name="new")]), state).open()


def till(is_new):
    class Cart:
        def __init__(self):
            self.lock = threading.Lock()
            if is_new:
                self.second_lock = threading.Lock()

    class Receipt:
        def __init__(self):
            if is_new:
                self.reference = uuid4().hex

    class Till(Agent):
        def __init__(self):
            self.cart, self.receipt = Cart(), Receipt()
            if is_new:
                self.reference = uuid4().hex

        @function_tool
        def pay(self):
            with self.cart.second_lock:
                return f"{self.reference} {self.receipt.reference}"

    return App(Till)


async def test_each_conversation_gets_its_own_value_for_a_new_attribute(Replica):
    state, app, references = (await Replica(till(False)).open()).dump(), till(True), set()
    for replica in (Replica(app, state), Replica(app, state)):
        results = {await replica.call("pay") for _ in range(3)}
        assert (len(results), replica.errors) == (1, [])
        references.update(results.pop().split())
    assert len(references) == 4


async def test_a_new_attribute_does_not_get_a_blank_argument(Replica):
    def make(is_new):
        class Till(Agent):
            def __init__(self, cents: int):
                vars(self).update({"cents": cents} if is_new else {})

        return App(Agent(tools=[function_tool(lambda: Till(500), name="go")]), agents=[Till])

    await (old := Replica(make(False))).call("go")
    till = (await Replica(make(True), old.state).open()).session.agents["till"]
    assert not hasattr(till, "cents")


async def test_a_global_that_a_constructor_uses_is_renamed(Replica, monkeypatch):
    def make(name):
        monkeypatch.setitem(globals(), name, [])

        class Desk(Agent):
            def __init__(self):
                self.rows = globals()[name]

        return App(Desk)

    state = (await Replica(make("OLD_ROWS")).open()).dump()
    desk = (await Replica(make("NEW_ROWS"), state.replace("OLD_", "GONE_")).open()).session.agents
    assert desk["desk"].rows is globals()["NEW_ROWS"]


async def test_a_removed_toolset_does_not_leave_its_data_to_another_of_its_class(Replica):
    class Tab(Toolset):
        def __init__(self, name):
            super().__init__(name, [function_tool(self.add, name=name)])
            self.rows = [name]

        def add(self):
            self.rows.append(1)
            return self.rows

    def make(*names):
        return App(lambda: Agent(tools=list(map(Tab, names))))

    await (old := Replica(make("food", "drink"))).call("drink")
    assert await Replica(make("drink"), old.state).call("drink") == '["drink",1,1]'


class Notes(Toolset):
    def __init__(self):
        self.rows = []

    @function_tool
    def note(self, text: str):
        self.rows.append(text)
        return self.rows


def go(ctx: RunContext, to: str):
    return ctx.session.agents[to]


def desks(*with_notes):
    agents = (Agent(name=n, tools=[go, *([Notes()] if n in with_notes else [])]) for n in "abc")
    return App(next(agents), agents=list(agents))


@pytest.mark.parametrize(
    ("before", "after", "rows"),
    [
        ("ab", "b", '["new"]'),
        ("a", "ab", '["new"]'),
        ("ab", "ab", '["new"]'),
        ("a", "b", '["a","new"]'),
    ],
)
async def test_a_toolsets_data_does_not_go_to_its_like_on_another_agent(
    Replica, before, after, rows
):
    await (old := Replica(desks(*before))).call("note", text="a")
    await (new := Replica(desks(*after), old.state)).call("go", to="b")
    assert (await new.call("note", text="new"), new.errors) == (rows, [])


async def test_a_toolset_keeps_its_data_when_its_like_is_removed_or_added(Replica):
    replica = Replica(desks("a", "b"))
    await replica.call("note", text="a")
    await replica.call("go", to="b")
    for count, names in enumerate(("ab", "b", "abc", "bc"), 1):
        replica = Replica(desks(*names), replica.state)
        assert json.loads(await replica.call("note", text="b")) == ["b"] * count


def tabs(cls):
    class Tab(Toolset):
        def __init__(self, name):
            super().__init__(tools=[function_tool(self.add, name=name)])
            self.rows, self.lock = [name], cls()

        def add(self):
            self.rows.append(1)
            return [self.lock is not None, *self.rows]

    return Tab


@pytest.mark.parametrize("lock", [list, threading.Lock])
@pytest.mark.parametrize("is_template", [True, False])
async def test_toolsets_of_one_class_with_no_id_come_and_go(Replica, lock, is_template):
    def make(*names):
        def agent():
            return Agent(tools=[Tab(name) for name in names])

        return App(agent() if is_template else agent)

    Tab, state = tabs(lock), None
    deploys = ["food drink", "drink", "tea drink", "drink food tea", "drink"]
    for count, names in enumerate(deploys, 1):
        replica = Replica(make(*names.split()), state)
        assert json.loads(await replica.call("drink")) == [True, "drink", *[1] * count]
        for name in set(names.split()) - {"drink"}:
            assert json.loads(await replica.call(name))[:2] == [True, name]
        state = replica.state
        assert replica.errors == []


async def test_toolsets_that_only_their_order_tells_apart_are_not_mixed(Replica):
    class Hidden(Notes):
        tools = property(lambda self: [])

    def make(count):
        return App(Agent(tools=[Hidden() for _ in range(count)]))

    state = (await Replica(make(2)).open()).dump()
    await Replica(make(2), state).open()
    with pytest.raises(StateError, match="cannot be told apart; give each an id"):
        await Replica(make(1), state).open()


def dropped(caplog):
    return [each.partition("values: ")[2] for each in caplog.messages if "goes on without" in each]


class Tab(Notes):
    def __init__(self, id):
        Toolset.__init__(self, id)
        self.rows = []


class LockedTab(Tab):
    def __init__(self, id):
        super().__init__(id)
        self.lock = threading.Lock()


def with_toolset(make, is_template):
    return App(Agent(tools=[make()]) if is_template else lambda: Agent(tools=[make()]))


@pytest.mark.parametrize("cls", [Tab, LockedTab])
@pytest.mark.parametrize("is_template", [True, False])
async def test_a_toolset_with_a_new_id_keeps_its_data(Replica, caplog, cls, is_template):
    old = Replica(with_toolset(lambda: cls("cart"), is_template))
    await old.call("note", text="soup")
    new = Replica(with_toolset(lambda: cls("basket"), is_template), old.state)
    await new.call("note", text="pie")
    assert await new.call("note", text="tea") == '["soup","pie","tea"]'
    (toolset,) = (await new.open()).session.agents["agent"].tools
    assert (toolset.id, new.errors, dropped(caplog)) == ("basket", [], [])


@pytest.mark.parametrize("is_class_gone", [True, False])
@pytest.mark.parametrize("is_template", [True, False])
async def test_a_replaced_toolset_starts_afresh_and_is_logged(
    Replica, caplog, is_template, is_class_gone
):
    await (old := Replica(with_toolset(Notes, is_template))).call("note", text="soup")
    state = old.state if is_class_gone else old.state.replace('"Notes"', f'"{__name__}:Notes"')
    new = Replica(with_toolset(lambda: Tab("tab"), is_template), state)
    await new.call("note", text="pie")
    assert await new.call("note", text="tea") == '["pie","tea"]'
    assert dropped(caplog) == ["rows of toolset:notes{agent.note}, which the app no longer has."]


async def test_a_removed_toolset_is_not_taken_for_one_that_was_there_before(Replica):
    retail, trade = Tab("retail"), Tab("trade")
    old = Replica(App(Agent(tools=lambda ctx: [trade if ctx.userdata else retail])))
    await old.call("note", text="soup")
    new = Replica(App(Agent(tools=lambda ctx: [trade])), old.state)
    assert await new.call("note", text="pie") == '["pie"]'


@pytest.mark.parametrize("kind", ["dataclass", "slots", "tuple", "model", "plain"])
async def test_a_renamed_field_is_logged_once_without_its_value(Replica, caplog, kind):
    state = (await Replica(App(Agent(), userdata=record(kind, paid="visa"))).open()).dump()
    new = Replica(App(Agent(tools=[look]), userdata=record(kind, is_paid=False)), state)
    assert [await new.call("look") for _ in range(2)] == ["Fine."] * 2
    (line,) = dropped(caplog)
    assert "Order.paid, if it was renamed to is_paid" in line and "visa" not in caplog.text


@pytest.mark.parametrize("kind", ["slots", "tuple"])
async def test_a_removed_field_is_logged_and_an_added_one_is_not(Replica, caplog, kind):
    state = (await Replica(App(Agent(), userdata=record(kind, a=1, b=2))).open()).dump()
    await Replica(App(Agent(), userdata=record(kind, a=1, b=2, c=3)), state).open()
    await Replica(App(Agent(), userdata=record(kind, a=1)), state).open()
    assert dropped(caplog) == ["Order.b."]


async def test_an_inactive_agent_with_no_data_may_be_replaced(Replica, caplog):
    conversation = await Replica(App(Agent(), agents=[Agent(name="old")])).open()
    old = conversation.session.agents["old"]
    await Replica(App(Agent(), agents=[Agent(name="new")]), conversation.dump()).open()
    old.paid = True
    await Replica(App(Agent()), conversation.dump()).open()
    assert dropped(caplog) == ["paid of agent:old, which the app no longer has."]


@pytest.mark.parametrize(("before", "after"), [(2, 5), (None, 5), (2, None)])
async def test_a_new_history_limit_applies(Replica, before, after):
    state = (await Replica(App(Agent(history_limit=before))).open()).dump()
    conversation = await Replica(App(Agent(history_limit=after)), state).open()
    assert conversation.session.agents["agent"].history_limit == after
