"""From a platform's zip and roster to its gradebook and the students' feedback."""
# ruff: noqa: F811

import csv
import zipfile
from pathlib import Path

import nbformat
import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect

from gradblame.cli import main
from gradblame.course.catalog import course_sheets
from gradblame.course.saved_notebooks import answer_cell
from support.browser import browser, page  # noqa: F401
from support.command import gradblame, notebook, write, zipped

SOLUTIONS = Path(__file__).parents[2] / "notebooks" / "solutions" / "1-overwritten.ipynb"
SOFTPLUS, _, MUTED_KEY, *_ = course_sheets()[0].exercises
RIGHT = [answer_cell(each.id, each.solved()[0]) for each in (SOFTPLUS, MUTED_KEY)]
MARKUP = "<img src=x onerror=alert(1)>"
FAULTY = answer_cell("softplus", SOFTPLUS.starter.replace("y += 1", f"y += 1  # </li>{MARKUP}"))
RAISING = answer_cell("muted-key", f"raise ValueError('{MARKUP} [a](b)')")
CANVAS = f"""\
Student,ID,SIS User ID,SIS Login ID,Section,Quiz (500),Week 1 (501)
    Points Possible,,,,,10.00,5.00
"Two, Files",101,007,s1,A,7.50,{{}}
"{MARKUP}, Half",102,008,s2,A,9.00,{{}}
"Wrong, Format",103,009,s3,A,,{{}}
"Nothing, Sent",104,010,s4,A,1.00,{{}}
"Copied, Solutions",105,011,s5,A,,{{}}
"Excused, Sent",106,012,s6,A,,EX
"Marked, Paper",107,013,s7,A,,3.00
"""


@pytest.fixture(scope="module")
def canvas(tmp_path_factory):
    folder = tmp_path_factory.mktemp("canvas")
    files = {
        "twofiles_101_1_a.ipynb": notebook(RIGHT[0], RAISING),
        "twofiles_101_2_a-1.ipynb": notebook(RIGHT[1]),
        "half_LATE_102_3_a.zip": zipped({"a.ipynb": notebook(FAULTY, RIGHT[1])}),
        "excusedsent_106_7_a.ipynb": notebook(RIGHT[1]),
        "markedpaper_107_8_a.pdf": "%PDF",
        "wrongformat_103_4_a.pdf": "%PDF",
        "copiedsolutions_105_5_a.ipynb": SOLUTIONS.read_bytes(),
        "dropped_999_6_a.ipynb": notebook(*RIGHT),
    }
    roster = CANVAS.format("5.00", "4.00", "", "1.50", "")
    write(folder, {"roster.csv": roster, "submissions.zip": zipped(files)})
    ran = gradblame(
        folder,
        *("grade", "--only", "softplus,muted-key", "--roster", "roster.csv", "--column", "Week 1"),
        *("--gradebook", "out.csv", "--csv", "marks.csv", "--feedback", "pages", "submissions.zip"),
    )
    assert ran.status == 1, ran.err
    return folder, ran.out


def test_work_that_was_handed_in_gets_a_mark_out_of_the_columns_total(canvas):
    folder, out = canvas
    assert (folder / "out.csv").read_text("utf-8") == (
        "Student,ID,SIS User ID,SIS Login ID,Section,Week 1 (501)\n"
        "    Points Possible,,,,,5.00\n"
        '"Two, Files",101,007,s1,A,5\n'
        f'"{MARKUP}, Half",102,008,s2,A,2.5\n'
        '"Wrong, Format",103,009,s3,A,0\n'
        '"Copied, Solutions",105,011,s5,A,5\n'
    )
    assert "out of 5. The exercises' 2 points were scaled" in out


def test_the_instructor_is_told_what_needs_a_look(canvas):
    _, out = canvas
    assert "Half: 1 of 2  Late.\n" in out
    assert "Solutions: 2 of 2  Handed in a copy of the solutions.\n" in out
    assert "not in the gradebook:\n  dropped_999_6_a.ipynb: 2 of 2\n" in out


def test_the_instructor_is_told_which_marks_are_replaced_and_which_stay(canvas):
    assert (
        f"The import replaces these marks:\n  {MARKUP}, Half (102): 4.00 becomes 2.5\n"
        "These students keep what they have:\n  Nothing, Sent (104): 1.50\n"
        "  Excused, Sent (106): EX\n  Marked, Paper (107): 3.00\n"
    ) in canvas[1]


def test_each_zero_has_its_reason_in_the_csv(canvas):
    rows = list(csv.DictReader((canvas[0] / "marks.csv").read_text("utf-8").splitlines()))
    assert list(rows[0]) == ["submission", "exercise", "passed", "reason"]
    assert {row["submission"]: row["reason"] for row in rows if not row["exercise"]} == {
        "wrongformat_103_4_a.pdf": "This is a .pdf file, not a notebook (.ipynb).",
        "markedpaper_107_8_a.pdf": "This is a .pdf file, not a notebook (.ipynb).",
        "Nothing, Sent (104)": "No submission with this student's name or number was found.",
    }


def test_each_marked_student_gets_one_page_of_the_type_that_they_handed_in(canvas):
    assert sorted(path.name for path in (canvas[0] / "pages").iterdir()) == [
        "Wrong-Format-103.html",
        "copiedsolutions_105_5_feedback.ipynb",
        "half_102_3_feedback.zip",
        "twofiles_101_2_feedback.ipynb",
    ]
    assert "The bulk upload ignores Wrong-Format-103.html." in canvas[1]
    book = nbformat.read(canvas[0] / "pages/twofiles_101_2_feedback.ipynb", 4)
    assert "2 of 2 points" in MarkdownIt().render(book.cells[0].source)


@pytest.mark.browser
def test_a_page_shows_the_line_the_graph_and_the_explanation_offline(canvas, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    with zipfile.ZipFile(canvas[0] / "pages" / "half_102_3_feedback.zip") as archive:
        address = Path(archive.extract("feedback.html", canvas[0])).as_uri()
    page.goto(address)
    expect(page.locator("h1")).to_have_text(f"Feedback for {MARKUP}, Half")
    expect(page.locator(".guilty")).to_contain_text(f"y += 1  # </li>{MARKUP}")
    expect(page.locator("#softplus")).to_contain_text("exp saves its own output")
    expect(page.locator("img")).to_have_count(1)
    assert page.locator("#softplus img").evaluate("image => image.naturalWidth") > 0
    assert [url for url in requests if not url.startswith("data:")] == [address]


def test_a_moodle_worksheet_is_filled_by_the_points_of_a_private_sheet(tmp_path, monkeypatch):
    program = "import torch\nx = torch.ones(2, requires_grad=True)\n(x * {}).sum().backward()"
    sheet = "".join(
        f"[[exercises]]\nid = '{name}'\npoints = {points}\nstarter = 'pass'\n"
        f"[[exercises.solutions]]\nprogram = '''{program.format(2)}'''\n"
        for name, points in [("large", 3.5), ("small", 1)]
    )
    worksheet = (
        "\ufeffIdentifier;Full name;Status;Grade;Maximum Grade;Last modified (grade)\r\n"
        "Participant 17;Ana Peña;Submitted - 2 days late;;4,50;-\r\n"
        "Participant 18;Bo Li;Submitted;;4,50;-\r\n"
    )
    raising = answer_cell("small", f"raise ValueError('{MARKUP} [a](b)')")
    files = {
        "Ana Peña_17_assignsubmission_file/week.ipynb": notebook(
            answer_cell("large", program.format(2)), raising
        ),
        "Bo Li_18_assignsubmission_onlinetext/onlinetext.html": "<p>Sorry</p>",
    }
    write(tmp_path, {"week.toml": sheet, "roster.csv": worksheet, "class.zip": zipped(files)})
    monkeypatch.chdir(tmp_path)
    options = "--sheet week.toml --roster roster.csv --gradebook out.csv --feedback pages"
    assert main(["grade", *options.split(), "class.zip"]) == 1
    assert (tmp_path / "out.csv").read_bytes().decode() == (
        "\ufeffIdentifier;Full name;Grade;Last modified (grade)\r\n"
        "Participant 17;Ana Peña;3,5;-\r\nParticipant 18;Bo Li;0;-\r\n"
    )
    text = (tmp_path / "pages/Ana-Peña_17_assignsubmission_file_feedback.html").read_text("utf-8")
    assert "3.5 of 4.5 points</strong>, handed in late" in text
    assert "<code>ValueError: &lt;img src=x onerror=alert(1)&gt; [a](b)</code>" in text


def test_a_moodle_groups_mark_and_page_reach_its_members_only(tmp_path, monkeypatch, capsys):
    rows = [(1, "Blau", "3"), (2, "Rot", ""), (3, "Blau", ""), (4, "Rot", ""), (5, "Grün", "7")]
    worksheet = "ID,Name,Status,Gruppe,Note,Max\n" + "".join(
        f"Teilnehmer/in{number},Kim {'ABCDE'[number - 1]},Ja,{group},{mark},10\n"
        for number, group, mark in rows
    )
    files = {
        "Rot_3_assignsubmission_file/a.ipynb": notebook(RIGHT[0]),
        "Blau_4_assignsubmission_file/a.ipynb": notebook(FAULTY),
    }
    write(tmp_path, {"roster.csv": worksheet, "class.zip": zipped(files)})
    monkeypatch.chdir(tmp_path)
    options = "--only softplus --roster roster.csv --column Note --gradebook out.csv --feedback fb"
    assert main(["grade", *options.split(), "class.zip"]) == 1
    marks = csv.DictReader((tmp_path / "out.csv").read_text("utf-8").splitlines())
    assert [row["Note"] for row in marks] == ["0", "10", "0", "10"]
    assert "keep what they have:\n  Kim E (5): 7\n" in capsys.readouterr().out
    passed = {path.name: "✓" in path.read_text("utf-8") for path in (tmp_path / "fb").iterdir()}
    assert passed == {
        "Rot_3_assignsubmission_file_feedback.html": True,
        "Blau_4_assignsubmission_file_feedback.html": False,
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--gradebook out.csv", "--gradebook needs --roster"),
        ("--column Quiz", "--column needs --roster"),
        ("--roster roster.csv --gradebook roster.csv", "it is also an input"),
        ("--roster roster.csv --gradebook out.csv", "Give --column one of"),
        ("--roster roster.csv --gradebook out.csv --column Quiz", "No submission matches"),
        ("--feedback roster.csv", "Cannot make the folder"),
    ],
)
def test_bad_usage_writes_no_gradebook(tmp_path, monkeypatch, capsys, options, message):
    roster = CANVAS.format(*[""] * 5)
    write(tmp_path, {"roster.csv": roster, "class/other_7_1_a.ipynb": notebook(*RIGHT)})
    monkeypatch.chdir(tmp_path)
    assert main(["grade", *options.split(), "class"]) == 2
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["class", "roster.csv"]
    assert (tmp_path / "roster.csv").read_text("utf-8") == roster
