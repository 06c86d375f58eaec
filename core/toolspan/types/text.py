"""Text that every platform can carry."""


def encodable(text: str) -> str:
    """A lone surrogate would break the platform's own JSON, in this request and every later one."""
    return text.encode(errors="replace").decode()
