"""Writing a file whole or not at all."""

import contextlib
import os
import shutil
from pathlib import Path

from fastinfer.errors import FileAccessError


def write_whole(path: str | os.PathLike[str], contents: bytes) -> None:
    """Write `contents` to `path`; on any failure, what was there before is untouched."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".fastinfer-{os.urandom(8).hex()}.tmp"
    try:
        if target.exists() and not target.is_file():
            Path(path).write_bytes(contents)  # A device or a pipe must not be replaced by a file.
            return
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            stream.write(contents)
        draft.replace(target)
    except OSError as error:
        raise FileAccessError(f"Cannot write {os.fspath(path)}: {error.strerror}.") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
