"""The `toolspan` command."""


def main() -> None:
    import pkgutil
    import sys

    from toolspan.config import find_config, load_config

    sys.path.insert(0, "")
    app = pkgutil.resolve_name(load_config(find_config()).app or "")
    _, adapter, plan = app.prepare()
    adapter.serve(adapter.build(plan))
