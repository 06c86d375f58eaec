"""Looks into users' objects, to tell data from clients and secrets, and to copy the data.

A *value* is immutable, such as text or a date. A *live* object can be neither copied nor stored,
such as a lock, a client or a closure. A *record* is a dataclass, a pydantic model or a named tuple.
A *holder* is an agent, a toolset or a platform's toolkit.
"""
