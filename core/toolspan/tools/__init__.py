"""From a Python function to a schema, and from the model's arguments to text that it can read."""
