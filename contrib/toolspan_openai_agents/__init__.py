from toolspan.backends import Backend, hookimpl


@hookimpl
def toolspan_backends() -> list[Backend]:
    return []
