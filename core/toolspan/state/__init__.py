"""Stored state, for backends that keep no process for a conversation. Start at snapshot.py.

A dump walks the userdata, agents and toolsets (writer.py), leaves out what is too large
(oversize.py), puts names in place of the program's secrets (secrets.py), and reports what could
not be stored (problems.py). Opening puts the secrets back, runs the recipes, allocates each object
and sets its attributes (reader.py), adds any that are missing (missing.py), and logs what a deploy
has left no place for (dropped.py). docs/state-format.md describes the JSON.

These words are used throughout, along with those that `toolspan.objects` defines:

- A *sample* is an agent, a toolset or a userdata that the app made at start-up.
- An object's *baseline* is how it looks when it is new in today's program, usually in a sample.
- A *setting* is an attribute, such as `instructions`, that is stored only if it differs from the
  baseline. Otherwise it is written as *kept*, and so a deploy can change it.
- A *recipe* is a constructor that runs again on opening, because it makes a live object.
- An object is *made* if a recipe supplies it. Its stored attributes are then set on it.
- A *pick* is a checksum that shows whether a recipe chose the same function as at first.
- The *table* has the objects that are written once and referred to by number, to keep identity.
- A *gap* is what reading gives for a value that was not stored, or that a deploy has removed.
"""
