"""Rosters and the names in a platform's download, as Canvas, Moodle and spreadsheets write them."""

import csv
import io

import pytest

from gradblame.course.grading.roster import Roster
from gradblame.course.grading.senders import sender_of
from gradblame.model.errors import GradblameError

CANVAS = """\
Student,ID,SIS User ID,SIS Login ID,Section,Quiz (500),Week 1 (501),Final Score (2)
,,,,,,Manual Posting,
    Points Possible,,,,,10.00,6.00,(read only)
"Peña, Ana",101,007,ana,A,7.50,,75.00
"Li, Bo",102,008,bo,"A, B, and C",9.00,2.00,90.00
"Roy, Cy",103,009,cy,A,,EX,
"""
MOODLE = """\
Identifier,Full name,Email address,Status,Grade,Maximum Grade,Grade can be changed,\
Last modified (submission),Last modified (grade),Feedback comments
Participant 17,Ana Peña,ana@example.org,Submitted,,20.00,Yes,"Monday, 1 June 2026, 9:00 AM",-,
Participant 18,Bo Li,bo@example.org,No submission,,20.00,Yes,-,-,"Two
lines"
"""
GERMAN_MOODLE = """\
ID,Vollständiger Name,Matrikelnummer,Status,Bewertung,Bestwertung,Bewertung kann geändert werden
Teilnehmer/in17,Ana Peña,4711,Abgegeben,,"20,00",Ja
"""


@pytest.fixture
def roster(tmp_path):
    def read(content):
        path = tmp_path / "roster.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Roster(path)

    return read


def rows(text, delimiter=","):
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))


def saved_in_german_excel(text):
    out = io.StringIO()
    cells = ([c.replace(".", ",") if c[:1].isdigit() else c for c in row] for row in rows(text))
    csv.writer(out, delimiter=";").writerows(cells)
    return "\ufeff" + out.getvalue()


def test_canvas_gets_the_identity_columns_and_only_the_new_marks(roster):
    read = roster(CANVAS)
    assert [(each.id, each.name) for each in read.students] == [
        (101, "Peña, Ana"),
        (102, "Li, Bo"),
        (103, "Roy, Cy"),
    ]
    column = read.column("week 1")
    assert (column.title, column.maximum) == ("Week 1 (501)", 6)
    assert [read.is_excused(each, column) for each in read.students] == [False, False, True]
    assert read.filled(column, {read.students[0]: 4.5}).decode() == (
        "Student,ID,SIS User ID,SIS Login ID,Section,Week 1 (501)\n"
        ",,,,,Manual Posting\n"
        "    Points Possible,,,,,6.00\n"
        '"Peña, Ana",101,007,ana,A,4.5\n'
    )


def test_canvas_does_not_get_the_notes_or_an_override_back(roster):
    header = "Student,ID,SIS User ID,SIS Login ID,Integration ID,Root Account,Section"
    read = roster(f"{header},Notes,Week (5),Override Score\nLi,1,a,b,c,d,A,old,,80\n")
    filled = read.filled(read.column(None), {read.students[0]: 3}).decode()
    assert filled == f"{header},Week (5)\nLi,1,a,b,c,d,A,3\n"


def test_moodle_needs_no_column_name_in_english(roster):
    read = roster(MOODLE)
    column = read.column(None)
    assert (read.platform, column.title, column.maximum) == ("Moodle", "Grade", 20)
    filled = read.filled(column, dict(zip(read.students, (20, 10 / 3), strict=True))).decode()
    assert filled == (
        "Identifier,Full name,Email address,Grade,Last modified (grade)\n"
        "Participant 17,Ana Peña,ana@example.org,20,-\n"
        "Participant 18,Bo Li,bo@example.org,3.33,-\n"
    )


@pytest.mark.parametrize("date", ["Montag, 1. Juni 2026, 09:00", "2026年 06月 1日 09:00", "1.6.26"])
def test_a_translated_worksheet_keeps_the_date_that_moodle_requires(roster, date):
    read = roster(
        "ID,Name,Status,Note,Max,Änderbar,Abgabe,Text,Bewertet,Kommentar\n"
        f'T1,Ana Peña,Abgegeben,,10,Ja,"{date}",Hallo,-,Gut\n'
        f'T2,Bo Li,Abgegeben,9,10,Ja,"{date}",,"{date}",\n'
        "T3,Cy Roy,Keine Abgabe,,10,Ja,-,,-,\n"
    )
    assert rows(read.filled(read.column("Note"), {read.students[0]: 7}).decode()) == [
        ["ID", "Name", "Note", "Bewertet"],
        ["T1", "Ana Peña", "7", "-"],
        ["T3", "Cy Roy", "", "-"],
    ]


@pytest.mark.parametrize(
    ("title", "status", "late"),
    [
        ("Status", "2 days 3 hours late", True),
        ("Status", "Submitted for grading - 5 mins 1 sec late - Graded", True),
        ("Status", "Zur Bewertung abgegeben - 2 Tage 3 Stunden später", True),
        ("Estado", "Submetido - '2 dias' atrasado", True),
        ("ステータス", "評定のため提出済み - 2日3時間遅延", True),
        ("Статус", "Ответы для оценки - Срок закончился 2 дн. назад", True),
        ("Status", "Submitted for grading - Graded", False),
        ("Status", "Submitted - Extension granted until: Monday, 1 June 2026, 9:00 AM", False),
        ("Statut", "Remis - Prolongation : 1 juin 2026 - 09 h 00", False),
    ],
)
def test_late_work_is_read_from_moodles_status_in_any_language(roster, title, status, late):
    read = roster(f'ID,Name,{title},G,Note,Max\nT1,Bo Li,"{status}",Lab - Team 2,,10\n')
    assert read.students[0].late is late


def test_moodles_columns_may_be_moved_or_deleted(roster):
    read = roster("Grade,ID number,Full name,Identifier\n,4711,Ana Peña,Participant 17\n")
    (student,), column = read.students, read.column(None)
    assert (student.id, student.name, column.index, column.maximum) == (17, "Ana Peña", 0, None)


def test_canvas_gets_moved_columns_back_in_its_own_order(roster):
    read = roster('Week (5),Section,ID,Student\n6,,,Points Possible\n,A,102,"Li, Bo"\n')
    filled = read.filled(read.column(None), {read.students[0]: 3}).decode()
    assert filled == 'Student,ID,Section,Week (5)\nPoints Possible,,,6\n"Li, Bo",102,A,3\n'


def test_moodles_maximum_is_found_if_its_first_cell_is_empty(roster):
    assert roster(MOODLE.replace("20.00", "", 1)).column(None).maximum == 20


def test_one_cell_that_looks_like_a_decimal_comma_does_not_change_the_marks(roster):
    read = roster(CANVAS.replace("A, B, and C", "1,2"))
    assert b"ana,A,4.5\n" in read.filled(read.column("Week 1"), {read.students[0]: 4.5})


def test_moodle_in_another_language_takes_the_columns_name(roster):
    read = roster(GERMAN_MOODLE)
    with pytest.raises(GradblameError, match='one of: "Bewertung"'):
        read.column(None)
    column = read.column("Bewertung")
    assert (read.students[0].id, column.maximum) == (17, 20)
    assert 'Ana Peña,"2,5"\n' in read.filled(column, {read.students[0]: 2.5}).decode()


@pytest.mark.parametrize(("text", "name"), [(CANVAS, "Week 1 (501)"), (MOODLE, None)])
def test_a_roster_saved_by_a_spreadsheet_comes_back_in_that_form(roster, text, name):
    clean, saved = roster(text), roster(saved_in_german_excel(text))
    assert (saved.students, saved.column(name)) == (clean.students, clean.column(name))
    marks = dict.fromkeys(clean.students, 4.5)
    expected = saved_in_german_excel(clean.filled(clean.column(name), marks).decode())
    assert saved.filled(saved.column(name), marks).decode() == expected


def test_canvas_may_split_the_name_and_a_spreadsheet_may_drop_empty_cells(roster):
    read = roster("LastName,FirstName,ID,Section,Week 1 (5)\n\nLi,Bo,102,A\n,,,,\n")
    column = read.column(None)
    assert (read.students[0].name, column.maximum) == ("Li, Bo", None)
    assert rows(read.filled(column, {read.students[0]: 3}).decode())[1][3:] == ["A", "3"]


@pytest.mark.parametrize(
    ("content", "column", "message"),
    [
        ("", None, "lists no student"),
        ("name,mark\nAna,3\n", None, "is not a Canvas gradebook"),
        (f"Week 1\n{CANVAS}", None, "starts with 'Week 1'. If you added rows above the header"),
        (CANVAS.encode("cp1252"), None, "Save it as CSV UTF-8"),
        (CANVAS.replace(",102,", ",1.02E+2,"), None, "row 5: the ID of Li, Bo is '1.02E"),
        (CANVAS.replace(",102,", ",101,"), None, "row 5: the ID 101 is also in row 4"),
        (CANVAS.replace('"Li, Bo"', "Li, Bo"), None, "row 5: it has more cells"),
        (CANVAS.replace('"Roy, Cy"', '"Roy, Cy'), None, "is not CSV"),
        (CANVAS, None, r'one of: "Quiz \(500\)", "Week 1 \(501\)"\.'),
        (CANVAS, "Week 2", "no single column for marks called Week 2"),
        (CANVAS, "Final Score (2)", "no single column"),
        (CANVAS.replace("6.00", "1.000"), "Week 1", "given as '1.000'"),
        (MOODLE.replace("Participant 18", "Total"), None, "row 3: it starts with 'Total'"),
        (MOODLE.replace("Maximum Grade", "Scale"), None, "graded in points"),
        (MOODLE.replace("20.00", "#REF!"), None, "row 2: the most points are given as '#REF!'"),
    ],
)
def test_a_file_that_cannot_be_filled_is_refused_with_the_cause(roster, content, column, message):
    with pytest.raises(GradblameError, match=message):
        roster(content).column(column)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("peñaana_101_7_week-1.ipynb", ("Canvas", 101, False)),
        ("libo_LATE_102_8_hw_3_4_final-1.ipynb", ("Canvas", 102, True)),
        ("libo_102_text.html", ("Canvas", 102, False)),
        ("cs_2026_1_week/libo_102_8_work.zip/hw_101_2_a.ipynb", ("Canvas", 102, False)),
        ("Ana Peña_17_assignsubmission_file/hw_1_2_a.ipynb", ("Moodle", 17, False)),
        ("Ana Peña_17_assignsubmission_file_/a.ipynb", ("Moodle", 17, False)),
        ("download/Participant_17_assignsubmission_file_a.ipynb", ("Moodle", 17, False)),
        ("anon_a1B2c_7_week-1.ipynb", None),
        ("week-1.ipynb", None),
    ],
)
def test_the_sender_is_read_from_the_platforms_name(path, expected):
    sender = sender_of(path)
    assert (sender and (sender.platform, sender.id, sender.late)) == expected
