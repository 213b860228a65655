"""Finds the students that each submission belongs to. Where that is in doubt, it is nobody's."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import PurePosixPath

from msgspec import Struct

from gradblame.course.grading.name_comparison import closeness, closest, group_closeness, words
from gradblame.course.grading.roster import Roster, Student
from gradblame.course.grading.senders import Sender, readings
from gradblame.course.grading.submissions import Submission
from gradblame.text import listed

_LONG_ID = 5
"""A number with fewer digits, among other words, may be a week, a course or a year."""


class Match(Struct, frozen=True):
    """Whose one submission is."""

    students: Sequence[Student] = ()
    sender: Sender | None = None
    """How the platform names them, if the work came from its download."""
    is_group: bool = False
    """The sender is a Moodle group, and its number is not a participant's."""
    doubt: str = ""
    """Why nobody was chosen, although the file's name points to someone."""


def match_all(submissions: Sequence[Submission], roster: Roster) -> list[Match]:
    """Return a match for each submission, in order."""
    senders = {
        each.sender
        for each in submissions
        if each.sender and each.sender.platform == roster.platform
    }
    if roster.platform == "Moodle":
        known = _moodle_matches(senders, roster.students)
    else:
        known = {each: _canvas_match(each, roster.students) for each in senders}
    sent = [known.get(each.sender) if each.sender else None for each in submissions]
    # A folder around the platform's download may have a student's number by chance.
    wrappers = {
        (each.source, folder)
        for each, match in zip(submissions, sent, strict=True)
        if match and _is_certain(match)
        for folder in PurePosixPath(each.inside).parents
    }
    sources = Counter(each.source for each in submissions)
    matches = []
    for each, match in zip(submissions, sent, strict=True):
        # The sender chose the names of the folders inside their own work. Those do not count.
        own = each.sender.path if each.sender and each.sender.path in each.inside else each.inside
        path = PurePosixPath(own)
        labels = [one.name for one in path.parents if (each.source, one) not in wrappers]
        labels += [] if match else [path.stem, path.name]
        labels += [each.source] if sources[each.source] == 1 else []
        matches.append(_combined(match or Match(), labels, roster.students))
    return matches


def _combined(match: Match, labels: Sequence[str], students: Sequence[Student]) -> Match:
    """Join what the platform's name says with what the names of the file and its folders say."""
    if match.doubt or _is_certain(match):
        return match
    named = [one for label in labels for one in _named_by(label, students)]
    if not (claims := [set(each) for each in (match.students, *named) if each]):
        return match
    if len(agreed := set.intersection(*claims)) != 1:
        return _doubt(set.union(*claims))
    return Match(list(agreed), match.sender)


def _named_by(label: str, students: Sequence[Student]) -> tuple[list[Student], list[Student]]:
    """Return the students whose ID or login a person wrote here, and those whose name."""
    parts = words(label.casefold())
    name = " ".join(part for part in parts if not any(map(str.isdecimal, part)))  # "hw3", "(1)"

    def is_identified(student: Student) -> bool:
        keys = [words(each.casefold()) for each in (str(student.id), *student.logins)]
        numbers = [part for part in parts if part.isdecimal() and [part] in keys]
        return bool(parts and parts in keys) or any(
            len(number) >= _LONG_ID
            or any(closeness(name, each) for each in (student.name, *words(student.name)))
            for number in numbers
        )

    ranks = {each: closeness(label, each.name) or closeness(name, each.name) for each in students}
    return list(filter(is_identified, students)), closest(ranks)


def _is_certain(match: Match) -> bool:
    """Whether the name agrees with the number. Canvas puts a group's name before a member's ID."""
    if not (match.sender and match.students):
        return False
    is_moodle = match.sender.platform == "Moodle"
    return is_moodle or bool(closeness(match.sender.name, match.students[0].name))


def _canvas_match(sender: Sender, students: Sequence[Student]) -> Match:
    found = [
        Match([each], one) for one in readings(sender) for each in students if each.id == one.id
    ]
    found = list(filter(_is_certain, found)) or found or [Match()]
    return found[0] if len(found) == 1 else _doubt(each.students[0] for each in found)


def _moodle_matches(
    senders: Collection[Sender], students: Sequence[Student]
) -> dict[Sender, Match]:
    """Match by names, since a number may be a group's or a participant's, and they overlap."""
    groups = _groups_by_name({each.name for each in senders}, students)
    numbers = defaultdict(set)
    for sender in senders:
        for members in groups[sender.name]:
            numbers[members].add(sender.id)
    matches = {}
    for sender in senders:
        numbered = tuple(each for each in students if each.id == sender.id)
        named = groups[sender.name]
        is_own = bool(numbered) and _is_called(numbered[0], sender.name, prefixed=not named)
        if len(options := (named | {numbered}) if is_own else named) > 1:
            match = _doubt(each for option in options for each in option)
        elif is_own:
            match = Match(numbered, sender)
        elif any(len(numbers[members]) > 1 for members in named):
            match = Match(doubt=f"Several groups in the download have the name {sender.name}.")
        elif named:
            match = Match(next(iter(named)), sender, is_group=True)
        elif numbered:
            name = numbered[0].name
            match = Match(doubt=f"It names no group, and participant {sender.id} is {name}.")
        else:
            match = Match()
        matches[sender] = match
    return matches


def _groups_by_name(
    names: Collection[str], students: Sequence[Student]
) -> dict[str, set[tuple[Student, ...]]]:
    """Return the groups that each name may mean. Their column is the one with the most names."""
    columns = []
    for index in range(len(students[0].details)):
        members = defaultdict(list)
        for each in students:
            members[each.details[index]].append(each)
        ranks = {name: {one: group_closeness(name, one) for one in members} for name in names}
        columns.append({name: [members[one] for one in closest(ranks[name])] for name in names})
    counts = {index: sum(map(bool, column.values())) for index, column in enumerate(columns)}
    return {
        name: {tuple(group) for index in closest(counts) for group in columns[index][name]}
        for name in names
    }


def _is_called(student: Student, name: str, prefixed: bool) -> bool:
    """Whether Moodle means this student. Older releases write the group first: "Red-Bo Li"."""
    parts = words(name)
    ends = (" ".join(parts[first:]) for first in range(len(parts) if prefixed else 1))
    return any(closeness(end, each) for end in ends for each in (student.name, student.alias))


def _doubt(students: Iterable[Student]) -> Match:
    names = (f"{each.name} ({each.id})" for each in sorted(students, key=lambda each: each.row))
    return Match(doubt=f"It is not clear whose this is. Its name fits {listed(names, 6)}.")
