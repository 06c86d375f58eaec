"""A model client and a tool loop, for platforms that have none of their own."""
