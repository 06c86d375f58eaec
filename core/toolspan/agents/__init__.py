"""Agents as an app declares them, and each conversation's own instances of them."""
