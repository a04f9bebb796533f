"""The cache folder. Entries carry a checksum and appear whole, so processes can share it."""

import contextlib
import hashlib
import os
import uuid
from pathlib import Path

import platformdirs

_DIGEST_BYTES = 32


def folder() -> Path:
    return Path(os.environ.get("BLASIFY_CACHE_DIR") or platformdirs.user_cache_dir("blasify"))


def _path(kind: str, key: str) -> Path:
    return folder() / kind / hashlib.sha256(key.encode()).hexdigest()


def _digest(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def read(kind: str, key: str) -> bytes | None:
    """The entry, unless it is absent, damaged, or was written for another key."""
    path = _path(kind, key)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content = stored[_DIGEST_BYTES:]
    return content if stored[:_DIGEST_BYTES] == _digest(path, content) else None


def write(kind: str, key: str, content: bytes) -> None:
    """A folder that cannot be written costs time in the next process, and nothing else."""
    path = _path(kind, key)
    partial = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(_digest(path, content) + content)
        partial.replace(path)
        # Left by a writer that was killed. A live one only loses a race that it had lost already.
        for other in path.parent.glob(f"{path.name}.*"):
            other.unlink()
    except OSError:
        with contextlib.suppress(OSError):
            partial.unlink()
