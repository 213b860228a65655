"""Stamps a feedback page with a checksum, which tells it from the instructor's own files."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from pathlib import Path

from gradblame.model.errors import GradblameError
from gradblame.storage.files import read_file

STAMP = f"gradblame-feedback-{'0' * 64}"
"""Stands in a page where its checksum goes."""
_STAMP = re.compile(rb"gradblame-feedback-[0-9a-f]{64}")
_LIMIT_MB = 20


def stamped(name: str, page: bytes) -> bytes:
    """Return the page with the checksum of its name and content, so that a copy does not fit."""
    named = unicodedata.normalize("NFC", name).encode(errors="replace")
    checksum = hashlib.sha256(named + _STAMP.sub(b"", page)).hexdigest()
    return _STAMP.sub(f"gradblame-feedback-{checksum}".encode(), page)


def is_unchanged_page(path: Path) -> bool:
    """Whether the file is a page exactly as grading wrote it."""
    try:
        data = read_file(path, "page", _LIMIT_MB)
    except GradblameError:
        return False
    return bool(_STAMP.search(data)) and stamped(path.name, data) == data
