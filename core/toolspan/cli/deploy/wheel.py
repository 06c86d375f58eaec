"""Packs the installed toolspan as a wheel, so that a deploy runs exactly this version.

It reads the modules that Python imports, so it needs neither the original wheel nor a build tool.
"""

import base64
import hashlib
import importlib.metadata
import importlib.util
import io
import zipfile
from collections.abc import Iterator
from pathlib import Path

_WHEEL = "Wheel-Version: 1.0\nGenerator: toolspan\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_WITHOUT_ENTRY_POINT = ("toolspan_otel",)
_SUFFIXES = (".py", ".tmpl", ".css", ".typed")


def build_wheel() -> tuple[str, bytes]:
    """The wheel's file name and content. The same installation always gives the same bytes."""
    installed = importlib.metadata.distribution("toolspan")
    stem = f"toolspan-{installed.version}"
    packages = {each.module.partition(".")[0] for each in installed.entry_points}
    files = dict(
        pair for name in sorted({*packages, *_WITHOUT_ENTRY_POINT}) for pair in _files_of(name)
    )
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        files[f"{stem}.dist-info/{name}"] = (installed.read_text(name) or "").encode()
    files[f"{stem}.dist-info/WHEEL"] = _WHEEL.encode()
    record = f"{stem}.dist-info/RECORD"
    rows = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[record] = "".join([*rows, f"{record},,\n"]).encode()

    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", wheel.getvalue()


def _files_of(package: str) -> Iterator[tuple[str, bytes]]:
    spec = importlib.util.find_spec(package)
    assert spec and spec.origin
    folder = Path(spec.origin).parent
    for file in sorted(folder.rglob("*")):
        if file.suffix in _SUFFIXES:  # A checkout may hold other things too.
            yield file.relative_to(folder.parent).as_posix(), file.read_bytes()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
