"""Finds the answers in each notebook that was handed in, and whose they are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path, PurePosixPath

from msgspec import Struct, structs

from gradblame.course.catalog import SheetSource
from gradblame.course.grading.downloads import HandedIn, files_in
from gradblame.course.grading.senders import Sender, sender_of
from gradblame.course.handout import course_files
from gradblame.course.saved_notebooks import MAGIC, answers_in, is_solutions, sheets_named_in
from gradblame.model.errors import GradblameError
from gradblame.source.notebook import parse_notebook

_DOCUMENTS = (".pdf", ".doc", ".docx", ".odt", ".py")
"""A loose file of these types was meant as an answer, even if its name does not say whose."""


class Submission(Struct, frozen=True):
    """One notebook, or what a student handed in instead of one."""

    name: str
    """Its path, from the folder or zip that was named if there was only one."""
    owner: str = ""
    """Equal for one student's files: the sender, else the top folder, else the file itself."""
    sender: Sender | None = None
    source: str = ""
    """The name of the folder or zip that was named, or of the folder around a single file."""
    inside: str = ""
    """Its path in there."""
    answers: dict[str, list[str]] = {}
    """For each exercise that it should answer, the programs given: none, if the cell is gone."""
    problem: str = ""
    """Why nothing in it can be checked. Empty, with no answers, for a lesson or another sheet."""
    is_solutions: bool = False
    """It is a copy of a solutions notebook."""
    unknown: str = ""
    """An exercise that it answers, if none of its exercises is on any sheet."""

    def only(self, exercises: Collection[str]) -> Submission:
        """Return the submission without its answers to other exercises."""
        kept = {name: programs for name, programs in self.answers.items() if name in exercises}
        return structs.replace(self, answers=kept)


def read_submissions(paths: Sequence[Path], sheets: Sequence[SheetSource]) -> list[Submission]:
    """Return a submission for each notebook, and one for each student who sent none."""
    found: list[Submission] = []
    others: dict[str, list[Submission]] = defaultdict(list)
    seen: set[Path] = set()
    for given in paths:
        own: set[Path] = set()
        for file, submission in _named(given, alone=len(paths) == 1):
            own.add(place := (given / file.path).absolute())
            if place in seen:
                continue
            if file.notebook is not None:
                found.append(_with_answers(submission, file.notebook, sheets))
            elif file.problem:
                found.append(structs.replace(submission, problem=file.problem))
            else:
                others[submission.owner].append(submission)
        seen |= own
    # A folder that only wraps the students' files belongs to none of them.
    names = [each.name for each in chain(found, *others.values()) if each.sender]
    owners = {each.owner for each in found}
    for owner, files in others.items():
        if owner not in owners and not _wraps(files[0], names):
            found.extend(_without_notebook(files))
    if not found:
        raise GradblameError(f"There is no notebook in {', '.join(map(str, paths))}.")
    return found


def _named(given: Path, alone: bool) -> Iterator[tuple[HandedIn, Submission]]:
    """Yield each file, with a submission that has its name and its owner."""
    place = given.resolve()
    for file in files_in(given):
        whole = f"{given.as_posix()}/{file.path}" if file.path else given.as_posix()
        name = file.path if alone and file.path else whole
        sender = sender_of(file.path) or sender_of(f"{given.name}/{file.path}")
        top_folder = name.removesuffix(file.path) + file.path.partition("/")[0]
        owner = f"{sender.name}_{sender.id or 0}" if sender else top_folder
        source = (place if file.path else place.parent).name.removesuffix(".zip")
        yield file, Submission(name, owner, sender, source, file.path or given.name)


def _wraps(entry: Submission, names: Sequence[str]) -> bool:
    return not entry.sender and any(name.startswith(f"{entry.owner}/") for name in names)


def _without_notebook(files: Sequence[Submission]) -> Iterator[Submission]:
    """Yield one failed submission for an owner's files, unless they are nobody's work."""
    first = next((each for each in files if not each.name.endswith("/")), files[0])
    is_loose = first.name == first.owner or (
        first.sender and first.name.endswith(first.sender.path)
    )
    suffix = PurePosixPath(first.name).suffix.lower()
    if not is_loose:
        name = first.sender.path if first.sender else first.owner
        held = "" if first.name.endswith("/") else f" It holds {PurePosixPath(first.name).name}."
        problem = f"There is no notebook in this folder.{held}"
        yield structs.replace(first, name=name, problem=problem)
    elif first.sender or suffix in _DOCUMENTS:
        what = f"a {suffix} file, not" if suffix else "not"
        yield structs.replace(first, problem=f"This is {what} a notebook (.ipynb).")


def _with_answers(submission: Submission, data: bytes, sheets: Sequence[SheetSource]) -> Submission:
    try:
        notebook = parse_notebook(data, "The file")
    except GradblameError as error:
        return structs.replace(submission, problem=str(error))
    answers, named = answers_in(notebook.cells), sheets_named_in(notebook.cells)
    if expected := _expected(answers, named, sheets):
        given = {each: answers.get(each, []) for each in expected}
        return structs.replace(submission, answers=given, is_solutions=is_solutions(notebook))
    if answers:
        problem = f"There is no exercise called {min(answers)}. A private one needs --sheet."
        return structs.replace(submission, problem=problem, unknown=min(answers))
    if submission.name.endswith(_lessons()):  # a learner may hand in the whole course
        return submission
    return structs.replace(submission, problem=f"No cell starts with %%{MAGIC}.")


def _expected(
    answered: Collection[str], named: Collection[str], sheets: Sequence[SheetSource]
) -> list[str]:
    """Return every exercise of the notebook's sheet, so that a deleted cell still gets its row."""
    ids = {sheet.name: [exercise.id for exercise in sheet.exercises] for sheet in sheets}
    own = {name for name in ids if name in named}
    own = own or {name for name in ids if not set(ids[name]).isdisjoint(answered)}
    return [each for name in ids for each in ids[name] if name in own or each in answered]


@cache
def _lessons() -> tuple[str, ...]:
    return tuple(name for name in course_files() if "/" not in name)
