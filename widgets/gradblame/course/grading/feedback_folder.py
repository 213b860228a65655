"""Names each feedback page for the platform's bulk upload, and replaces those of an earlier run."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from gradblame.course.grading.feedback_forms import FORMS
from gradblame.course.grading.feedback_pages import page_of
from gradblame.course.grading.name_comparison import safe_name
from gradblame.course.grading.stamps import is_unchanged_page, stamped
from gradblame.course.grading.students import StudentGrade, StudentWork
from gradblame.model.errors import GradblameError
from gradblame.storage.files import write_file
from gradblame.text import count, listed

_FOR_UPLOAD = re.compile(r"_\d+_(\d+|assignsubmission_file)_feedback$")


def write_pages(grades: Iterable[StudentGrade], folder: Path) -> list[str]:
    """Write a page for each grade, and return lines for the instructor."""
    pages: dict[str, bytes] = {}
    by_hand = []
    for grade in grades:
        work, page = grade.work, page_of(grade)
        if not (file := _for_upload(work, page)):
            label = f"{work.name} {work.student.id}" if work.student else work.name
            name = f"{safe_name(label)}.html"  # no platform reads a name without underscores
            while name.casefold() in map(str.casefold, pages):  # "Ana B" and "Ana-B" are two
                name = name.removesuffix(".html") + "+.html"
            file = name, FORMS[".html"](page)
            if work.student or work.senders:
                by_hand.append(name)
        pages[file[0]] = stamped(*file)
    try:
        notes = list(_clear(folder, pages))
    except OSError as error:
        raise GradblameError(f"Cannot replace {error.filename}: {error.strerror}.") from None
    for name, data in pages.items():
        write_file(folder / name, data)
    if by_hand:
        notes.append(f"The bulk upload ignores {listed(by_hand)}. Send these pages yourself.")
    return [f"Wrote {count(len(pages), 'feedback page')} to {folder}.", *notes]


def _for_upload(work: StudentWork, page: str) -> tuple[str, bytes] | None:
    """Return a file that the platform gives to this student or group, and that they can open."""
    for sender in work.senders:
        if sender.platform == "Moodle" and sender.id is not None:
            name = f"{safe_name(sender.name)}_{sender.id}_assignsubmission_file_feedback.html"
            return name, FORMS[".html"](page)
    attached = {
        PurePosixPath(each.path).suffix.lower(): each
        for each in sorted(work.senders, key=lambda each: int(each.attachment or 0))
        if each.attachment
    }
    for suffix, form in FORMS.items():
        if newest := attached.get(suffix):
            name = safe_name(re.sub(r"\d", "", newest.name))  # Canvas reads the first two numbers
            return f"{name}_{newest.id}_{newest.attachment}_feedback{suffix}", form(page)
    return None


def _clear(folder: Path, names: Iterable[str]) -> Iterator[str]:
    """Delete the pages of earlier runs. Any other file with a page's name is only renamed."""
    needed = set(map(str.casefold, names))
    for path in sorted(filter(Path.is_file, folder.iterdir())):
        if is_unchanged_page(path):
            path.unlink()
        elif path.name.casefold() in needed or _FOR_UPLOAD.search(path.stem):
            kept = path.with_name(path.name.replace("_", "-"))
            while (kept := kept.with_name(f"old-{kept.name}")).exists():
                pass
            path.rename(kept)
            yield f"{path.name} may hold your own text. It is now called {kept.name}."
