"""Agents, the rules of a conversation between them, and its state."""
