"""The files in the feedback folder: what they show, their types, and what a second run does."""

import io
import zipfile

import nbformat
import pytest
from markdown_it import MarkdownIt

from gradblame.course.catalog import course_sheets
from gradblame.course.check import CheckResult
from gradblame.course.grading.feedback_folder import write_pages
from gradblame.course.grading.marks import ExerciseMark
from gradblame.course.grading.senders import sender_of
from gradblame.course.grading.students import grade_of, work_by_student
from gradblame.course.grading.submissions import Submission, read_submissions
from support.command import notebook, write

SOFTPLUS = course_sheets()[0].exercises[0]
PROGRAM = "x = '<b>$a$ [a](b)'\n\n\n# *a*\n"


def grade(programs):
    """The grade of one student, from a failed answer in each file."""
    (work,) = work_by_student([Submission(name, "a", sender_of(name)) for name in programs], None)
    result = CheckResult("failed", "It is cut.")
    marks = [
        ExerciseMark(name, SOFTPLUS.id, False, result.reason, program, result)
        for name, program in programs.items()
    ]
    return grade_of(work, [SOFTPLUS], marks)


def page(folder, *names):
    lines = write_pages([grade(dict.fromkeys(names, PROGRAM))], folder)
    (path,) = folder.iterdir()
    return path.name, path.read_bytes(), lines


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a.ipynb", "a-v2.ipynb"),
        ("a.ipynb", "a (1).ipynb"),
        ("a-9.ipynb", "a-10.ipynb"),
        ("li_1_99_a.ipynb", "li_LATE_1_100_a.ipynb"),
    ],
)
def test_a_page_shows_the_attempt_and_of_two_attempts_the_later(old, new):
    def shown(programs):
        return grade(programs).marks[0][1].submission

    assert shown({old: SOFTPLUS.starter, new: "f("}) == new
    assert shown({old: "f(", new: SOFTPLUS.starter}) == old
    assert shown({new: "f(", old: "g("}) == shown({old: "g(", new: "f("}) == new


def test_a_notebook_is_valid_and_shows_the_students_text_as_text(tmp_path):
    name, data, _ = page(tmp_path, "li_1_7_a.ipynb", "li_1_8_notes.pdf")
    book = nbformat.reads(data.decode(), 4)
    nbformat.validate(book)
    shown = MarkdownIt().render(book.cells[1].source)
    assert (name, shown.strip()) == ("li_1_7_feedback.ipynb", book.cells[1].source)
    assert "&lt;b&gt;&#36;a&#36; [a](b)" in shown


def test_a_zip_holds_the_page(tmp_path):
    name, data, _ = page(tmp_path, "li_1_7_a.ZIP")
    assert name == "li_1_7_feedback.zip"
    assert b"0 of 1 points" in zipfile.ZipFile(io.BytesIO(data)).read("feedback.html")


@pytest.mark.parametrize("handed_in", ["li_1_7_a.pdf", "li_1_text.html"])
def test_a_page_that_canvas_cannot_deliver_is_named(tmp_path, handed_in):
    name, _, lines = page(tmp_path, handed_in)
    assert (name, lines[1]) == (
        "a.html",
        "The bulk upload ignores a.html. Send these pages yourself.",
    )


@pytest.mark.parametrize("suffix", [".pdf", ".zip", ".ipynb", ".html"])
def test_a_second_run_leaves_no_page_of_the_first(tmp_path, suffix):
    page(tmp_path, f"li_1_7_a{suffix}")
    assert page(tmp_path, "li_1_9_a.ipynb")[0] == "li_1_9_feedback.ipynb"


def test_a_second_run_loses_nothing_that_the_instructor_wrote(tmp_path):
    name, data, _ = page(tmp_path, "li_1_7_a.html")
    own = {"notes.txt": b"a", "example.html": data, "my_feedback.html": b"<p>Good</p>"}
    edited, in_the_way = data.replace(b"It is cut.", b"See me."), b"mine"
    write(tmp_path, {**own, name: edited, "li_1_9_feedback.html": in_the_way})
    write_pages([grade({"li_1_9_a.html": PROGRAM})], tmp_path)
    found = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert b"0 of 1 points" in found.pop("li_1_9_feedback.html")
    renamed = {"old-li-1-7-feedback.html": edited, "old-li-1-9-feedback.html": in_the_way}
    assert found == own | renamed


def test_a_page_without_a_stamp_is_not_uploaded_again(tmp_path):
    name, data, _ = page(tmp_path, "li_1_7_a.html")
    write(tmp_path, {name: data.rpartition(b"<!--")[0]})
    write_pages([], tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["old-li-1-7-feedback.html"]


def test_a_page_among_the_submissions_is_not_graded(tmp_path):
    page(tmp_path, "li_1_7_a.ipynb")
    write(tmp_path, {"li_1_7_a.ipynb": notebook("%%exercise softplus\npass")})
    assert [each.name for each in read_submissions([tmp_path], course_sheets())] == [
        "li_1_7_a.ipynb"
    ]
