"""Stored state, for backends that keep no process for a conversation."""
