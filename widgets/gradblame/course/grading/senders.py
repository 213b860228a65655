"""Reads who sent a file from the name that Canvas or Moodle gave it in the download."""

from __future__ import annotations

import re
from pathlib import PurePosixPath
from typing import Literal

from msgspec import Struct

Platform = Literal["Canvas", "Moodle"]

# Canvas (lib/content_zipper.rb): NAME_[LATE_]USER_ATTACHMENT_FILE, or ..._USER_text.html.
_CANVAS = re.compile(
    r"_(?P<late>(?i:late)_)?(?P<id>\d{1,20})_(?:(?P<attachment>\d+)_.|(?:text|link)\.html)"
)
# Moodle (mod/assign/classes/downloader.php): NAME_NUMBER_assignsubmission_PLUGIN.
_MOODLE = re.compile(r"(?P<name>.*?)(?:_(?P<id>\d{1,20}))?_assignsubmission_")


class Sender(Struct, frozen=True):
    """The student or the group that one part of a path names."""

    platform: Platform
    id: int | None
    """None for Moodle's default group, which holds the students who are in no other."""
    name: str
    path: str
    """The path up to and with that part."""
    late: bool = False
    attachment: str = ""
    """Canvas's number for the file."""


def sender_of(path: str) -> Sender | None:
    """Return the sender that the outermost part in a platform's format names, if any."""
    parts = path.split("/")
    paths = ["/".join(parts[: index + 1]) for index in range(len(parts))]
    for part, own in zip(parts, paths, strict=True):
        if found := _MOODLE.match(part):
            return Sender("Moodle", int(found["id"]) if found["id"] else None, found["name"], own)
    # Canvas names files. A folder may have its format by chance, as "cs_2026_1_week" has.
    for own in sorted(paths, key=lambda each: not PurePosixPath(each).suffix):
        if found := _CANVAS.search(own.rpartition("/")[2]):
            return _canvas_sender(found, own)
    return None


def readings(sender: Sender) -> list[Sender]:
    """Return the ways to read a Canvas name. In team_1_101_7_a.ipynb, the user may be 1 or 101."""
    part = sender.path.rpartition("/")[2]
    found = _CANVAS.match(part, len(f"{sender.name}_{sender.id}"))
    return [sender, _canvas_sender(found, sender.path)] if found else [sender]


def _canvas_sender(found: re.Match[str], path: str) -> Sender:
    name, attachment = found.string[: found.start()], found["attachment"] or ""
    return Sender("Canvas", int(found["id"]), name, path, bool(found["late"]), attachment)
