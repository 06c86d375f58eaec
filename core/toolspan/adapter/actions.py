"""What core asks a platform to do, through `Host.perform`."""

from toolspan.types.actions import Action, End, GenerateReply, HandOff, Say, Transfer

__all__ = ["Action", "End", "GenerateReply", "HandOff", "Say", "Transfer"]
