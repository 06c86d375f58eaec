"""A subclass of Agno's database, whose session routes can neither show the state nor undo a run."""

from dataclasses import replace
from functools import cache
from typing import Any

from agno.db.base import AsyncBaseDb
from agno.session import AgentSession, WorkflowSession

from toolspan_agno.storage import module_for
from toolspan_agno.storage.change import STATE_KEY, Change, revision_in


def _hide_from_workflow_route(found: Any) -> Any:
    """AgentOS shows all of a session's data when asked for it with `?type=workflow`."""
    is_ours = isinstance(found, WorkflowSession) and STATE_KEY in (found.session_data or ())
    return None if is_ours else found


def _as_conditional_write(session: Any) -> Change | None:
    """To rename a session, Agno writes all of it back, which would undo a later run."""
    if not (isinstance(session, AgentSession) and STATE_KEY in (session.session_data or ())):
        return None
    return Change(replace(session, runs=None), [revision_in(session.session_data)], is_new=True)


@cache
def guarded_class(cls: Any) -> Any:
    """The subclass of one of Agno's database classes."""

    def get_session(*args: Any, **kwargs: Any) -> Any:
        return _hide_from_workflow_route(cls.get_session(*args, **kwargs))

    async def aget_session(*args: Any, **kwargs: Any) -> Any:
        return _hide_from_workflow_route(await cls.get_session(*args, **kwargs))

    def upsert_session(db: Any, session: Any, deserialize: bool | None = True) -> Any:
        if not (edit := _as_conditional_write(session)):
            return cls.upsert_session(db, session, deserialize)
        module_for(db).write(db, edit)
        return db.get_session(session.session_id, deserialize=deserialize)

    async def aupsert_session(db: Any, session: Any, deserialize: bool | None = True) -> Any:
        if not (edit := _as_conditional_write(session)):
            return await cls.upsert_session(db, session, deserialize)
        await module_for(db).awrite(db, edit)
        return await db.get_session(session.session_id, deserialize=deserialize)

    is_async = issubclass(cls, AsyncBaseDb)
    members = {
        "agno_class": cls,
        "get_session": aget_session if is_async else get_session,
        "upsert_session": aupsert_session if is_async else upsert_session,
    }
    return type(cls.__name__, (cls,), members)
