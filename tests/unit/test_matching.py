"""Whose each file is, and who gets its feedback. No answer is run."""

import pytest

from gradblame.course.catalog import course_sheets
from gradblame.course.grading.classroom import Classroom
from gradblame.course.grading.feedback_folder import write_pages
from gradblame.course.grading.matching import match_all
from gradblame.course.grading.roster import Roster
from gradblame.course.grading.submissions import read_submissions
from support.command import notebook, write, zipped

ANSWER = notebook("%%exercise softplus\npass")
CANVAS = """\
Student,ID,SIS User ID,SIS Login ID,Section,Week (5)
"Müller, Zoë",101,7004711,zm,A,
"Li, Bo",102,,bo,A,
"Li, Bo",103,,bo2,A,
"Sørensen, Łukasz",104,,ls,A,
"太郎, 山田",105,,yt,A,
"शर्मा, राम",106,,rs,A,
"शर्मा, रमा",107,,rs2,A,
"Roy, Cy",4,,cy,A,
"""
FOLDER = "_assignsubmission_file/a.ipynb"


def worksheet(*groups, header="ID,Name,Ort,Status,Gruppe,Note,Max"):
    names = ["Ana Peña", "Bo Li", "Cy O'Roy", "Di Park"]
    rows = (f"Teilnehmer/in{n + 1},{names[n]},Rot,Ja,{g},,10\n" for n, g in enumerate(groups))
    return f"{header}\n{''.join(rows)}"


def files(tmp_path, roster, paths):
    write(tmp_path, {"roster.csv": roster, "all.zip": zipped(dict.fromkeys(paths, ANSWER))})
    return [tmp_path / "all.zip"], Roster(tmp_path / "roster.csv")


def owners(tmp_path, roster, *paths):
    """The IDs for each path, or the reason for the doubt."""
    given, read = files(tmp_path, roster, paths)
    found = read_submissions(given, course_sheets())
    matches = dict(zip((each.name for each in found), match_all(found, read), strict=True))
    return [matches[path].doubt or [each.id for each in matches[path].students] for path in paths]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("renamed_102_8_a.ipynb", [102]),
        ("libo_999_8_a.ipynb", []),
        ("dropped_999_7004711_a.ipynb", []),
        ("libo_102_4_1_overwritten.ipynb", [102]),
        ("team_1_102_8_a.ipynb", [102]),
        ("team_102_8_work.zip/101/a.ipynb", [102]),
        (f"Zoë Müller_101{FOLDER}", []),
        ("101.ipynb", [101]),
        ("cy/a.ipynb", [4]),
        ("a.ipynb", []),
        ("Zoë Müller.ipynb", [101]),
        ("muller_zoe (1).ipynb", [101]),
        ("ZoeMueller.ipynb", [101]),
        ("Zoe\u0308 Mu\u0308ller/a.ipynb", [101]),
        ("Zoë Müller Roy.ipynb", []),
        ("lukasz-sorensen-hw3.ipynb", [104]),
        ("山田太郎.ipynb", [105]),
        ("रमा शर्मा.ipynb", [107]),
        ("105/hw_3_2_final.ipynb", [105]),
        ("late/105/a.ipynb", [105]),
        ("student 7004711/a.ipynb", [101]),
        ("Bo Li 103/a.ipynb", [103]),
        ("103/Bo Li.ipynb", [103]),
        ("CS 101/week 4.ipynb", []),
    ],
)
def test_a_file_goes_to_the_student_that_it_names(tmp_path, path, expected):
    assert owners(tmp_path, CANVAS, path) == [expected]


@pytest.mark.parametrize(
    ("path", "fits"),
    [
        ("Bo Li.ipynb", "Li, Bo (102) and Li, Bo (103)"),
        ("101/Cy Roy.ipynb", "Müller, Zoë (101) and Roy, Cy (4)"),
        ("101/hw_4_2_final.ipynb", "Müller, Zoë (101) and Roy, Cy (4)"),
        ("team_4_101_8_a.ipynb", "Müller, Zoë (101) and Roy, Cy (4)"),
    ],
)
def test_a_file_that_fits_two_students_goes_to_neither(tmp_path, path, fits):
    assert owners(tmp_path, CANVAS, path) == [
        f"It is not clear whose this is. Its name fits {fits}."
    ]


def test_a_folder_around_the_download_is_not_a_students(tmp_path):
    paths = "101/libo_102_8_a.ipynb", "101/dropped_999_9_a.ipynb"
    assert owners(tmp_path, CANVAS, *paths) == [[102], []]


def test_a_students_folder_may_be_named_on_the_command_line(tmp_path):
    _, roster = files(tmp_path, CANVAS, [])
    write(tmp_path, {"105/a.ipynb": ANSWER, "101/a.ipynb": ANSWER, "101/b.ipynb": ANSWER})
    found = read_submissions([tmp_path / "105", tmp_path / "101"], course_sheets())
    assert [[s.id for s in each.students] for each in match_all(found, roster)] == [[105], [], []]


@pytest.mark.parametrize("layout", [FOLDER, "_assignsubmission_file_a.ipynb"])
@pytest.mark.parametrize(
    ("groups", "in_zip"),
    [
        (("Blau", "Rot"), ("Blau", "Rot")),
        (("Синие", "赤"), ("Синие", "赤")),
        (("Team_1_1", "Team_11"), ("Team 1 1", "Team 11")),
        (("C++", "C#"), ("C++", "C#")),
        (("R&D", "A/B: 2"), ("Ramp;D", "AB 2")),
        (("1", "2"), ("1", "2")),
        (("Team Bo Li", "Ana"), ("Team Bo Li", "Ana")),
    ],
)
def test_a_group_is_found_by_its_name_whatever_its_number(tmp_path, layout, groups, in_zip):
    paths = f"{in_zip[0]}_2{layout}", f"{in_zip[1]}_1{layout}"
    assert owners(tmp_path, worksheet(*groups, groups[0], ""), *paths) == [[1, 3], [2]]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Cy ORoy_3", [3]),
        ("Blau-Bo Li_2", [2]),
        ("Teilnehmerin_2", [2]),
        ("Standardgruppe", [3, 4]),
        ("Grün_9", []),
        ("Grün_3", "It names no group, and participant 3 is Cy O'Roy."),
    ],
)
def test_a_number_is_a_participants_only_if_the_name_agrees(tmp_path, name, expected):
    roster = worksheet("Blau", "Blau", "Standardgruppe", "Standardgruppe")
    assert owners(tmp_path, roster, name + FOLDER) == [expected]


@pytest.mark.parametrize(
    ("groups", "names"),
    [
        (("Team_1", "Team 1"), ["Team 1_7"]),
        (("Blau", "Blau"), ["Blau_7", "Blau_8"]),
        (("Rot", "Blau"), ["Rot_7"]),  # another column holds "Rot" too
        (("Bo Li", "Blau"), ["Bo Li_2"]),
    ],
)
def test_a_group_that_is_in_doubt_reaches_nobody(tmp_path, groups, names):
    found = owners(tmp_path, worksheet(*groups), *(name + FOLDER for name in names))
    assert [type(each) for each in found] == [str] * len(names)


def pages(tmp_path, roster, *paths):
    given, read = files(tmp_path, roster, paths)
    graded = Classroom(given, course_sheets(), ["softplus"], read)
    (tmp_path / "pages").mkdir()
    write_pages(graded.feedback([]), tmp_path / "pages")
    return {path.name: path.read_text("utf-8") for path in (tmp_path / "pages").iterdir()}


def test_only_a_groups_page_has_a_number_that_moodle_reads(tmp_path):
    roster = worksheet("Team_A", "Team_A", "Standardgruppe", "Grün")
    paths = f"Team A_4{FOLDER}", f"Standardgruppe{FOLDER}", "Bo Li.ipynb", f"Di Park_4{FOLDER}"
    found = pages(tmp_path, roster, *paths)
    shared = "Team-A_4_assignsubmission_file_feedback.html"
    assert sorted(found) == ["Bo-Li-2.html", "Di-Park-4.html", "Standardgruppe.html", shared]
    assert "Feedback for Team A<" in found[shared]


def test_without_groups_moodle_also_delivers_the_page_for_an_email(tmp_path):
    found = pages(tmp_path, worksheet("", "", ""), f"Ana Peña_1{FOLDER}", "Bo Li.ipynb")
    assert sorted(found) == [
        "Ana-Peña_1_assignsubmission_file_feedback.html",
        "Bo-Li_2_assignsubmission_file_feedback.html",
    ]


def test_canvas_finds_the_member_and_the_file_in_a_groups_page(tmp_path):
    found = pages(tmp_path, CANVAS, "team_1_102_8_a.ipynb", "2024_101_9_a.ipynb")
    assert sorted(found) == ["student_101_9_feedback.ipynb", "team_102_8_feedback.ipynb"]
