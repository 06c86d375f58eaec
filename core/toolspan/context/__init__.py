"""The one implementation of `RunContext` and `Session`, over what a platform supplies."""
