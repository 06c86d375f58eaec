"""Users' objects: which of them are data, what they hold, and how to copy them."""
