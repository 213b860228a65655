"""What is read from a platform's zip, before any answer is run."""

import io
import zipfile

import pytest

from gradblame.course.catalog import course_sheets
from gradblame.course.grading import downloads
from gradblame.course.grading.classroom import Classroom
from gradblame.course.grading.roster import Roster
from gradblame.course.grading.submissions import read_submissions
from gradblame.model.errors import GradblameError
from support.command import notebook, write, zipped

ANSWER = notebook("%%exercise softplus\npass")
OTHER_SHEET = notebook("%%exercise blend\npass")


def read(tmp_path, content):
    write(tmp_path, {"class.zip": content})
    found = read_submissions([tmp_path / "class.zip"], course_sheets())
    return {each.name: each.problem or each.answers["softplus"] for each in found}


def test_a_zip_is_read_as_its_folder_is(tmp_path):
    files = {
        "all/ana_101_7_a.ipynb": ANSWER,
        "all/ana_101_8_notes.pdf": "%PDF",
        "all/bo_102_9_a.pdf": "%PDF",
        "all/cy_103_10_work.zip": zipped({"week/a.txt": ANSWER, "__MACOSX/._a.ipynb": ""}),
        "all/di_104_11_work.zip": zipped({"a.docx": ""}),
        "all/index.html": "<html>",
    }
    found = read(tmp_path, zipped(files))
    assert found == {
        "all/ana_101_7_a.ipynb": ["pass"],
        "all/cy_103_10_work.zip/week/a.txt": ["pass"],
        "all/bo_102_9_a.pdf": "This is a .pdf file, not a notebook (.ipynb).",
        "all/di_104_11_work.zip": "There is no notebook in this folder. It holds a.docx.",
    }
    write(tmp_path / "unpacked", files)
    unpacked = read_submissions([tmp_path / "unpacked"], course_sheets())
    assert [each.name for each in unpacked] == list(found)


def test_a_name_in_utf8_is_read_without_the_flag_that_says_so(tmp_path):
    content = zipped({"Zoxx.ipynb": ANSWER}).replace(b"Zoxx", "Zoë".encode())
    assert read(tmp_path, content) == {"Zoë.ipynb": ["pass"]}


def test_no_entry_leaves_its_folder(tmp_path):
    names = ["../a.ipynb", f"{tmp_path}/b.ipynb", "x\\..\\..\\c.ipynb"]
    found = read(tmp_path / "inner", zipped(dict.fromkeys(names, ANSWER)))
    assert sorted(name.rpartition("/")[2] for name in found) == ["a.ipynb", "b.ipynb", "c.ipynb"]
    assert not any(".." in name or name.startswith("/") for name in found)
    assert [path.name for path in tmp_path.rglob("*")] == ["inner", "class.zip"]


def test_a_zip_past_the_limit_is_refused_by_its_unpacked_size(tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "ZIP_LIMIT_MB", 1)
    content = zipped({"a.ipynb": ANSWER, "zeros": bytes(1_000_001)})
    assert len(content) < 5_000
    with pytest.raises(GradblameError, match="too large: unpacked, a zip may hold 1 MB"):
        read(tmp_path, content)


def test_one_students_bad_file_stops_nobody_else(tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "LIMIT_MB", 1)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("a.ipynb", ANSWER)
        archive.writestr("b.ipynb", ANSWER.replace("pass", "flip"))
        archive.writestr("c.zip", zipped({"zeros": bytes(1_000_001)}))
        archive.writestr("d.zip", "PK")
        archive.writestr("e.ipynb", bytes(1_000_001))
        archive.writestr("f.zip", zipped({"deeper.zip": zipped({"a.ipynb": ANSWER})}))
    found = read(tmp_path, content.getvalue().replace(b"flip", b"flop"))
    assert found.pop("a.ipynb") == ["pass"]
    reasons = ["cannot be unpacked", "too large", "cannot be opened", "too large", "Unpack it"]
    assert all(reason in said for reason, said in zip(reasons, found.values(), strict=True))


def classroom(tmp_path, *notebooks):
    students = "".join(f"S{number},{number},A,\n" for number in range(len(notebooks)))
    write(tmp_path, {"roster.csv": f"Student,ID,Section,Week (5)\n{students}"})
    write(tmp_path / "in", {f"s_{n}_9_a.ipynb": text for n, text in enumerate(notebooks)})
    return Classroom([tmp_path / "in"], course_sheets(), [], Roster(tmp_path / "roster.csv"))


def test_one_wrong_sheet_does_not_change_the_total(tmp_path):
    graded = classroom(tmp_path, ANSWER, ANSWER, OTHER_SHEET)
    assert [grade.total for grade in graded.grades([])] == [6, 6, 6]
    (absent,) = graded.absent()
    assert absent.submission == "S2 (2)"
    assert "none of the exercises that were set" in absent.reason


@pytest.mark.parametrize("others", [[], [ANSWER]])
def test_a_forgotten_private_sheet_is_named_and_gives_nobody_a_zero(tmp_path, others):
    private = notebook("%%exercise week-3\npass")
    with pytest.raises(GradblameError, match=r"such as week-3\. .* with --sheet"):
        classroom(tmp_path, private, private, *others)


def test_the_total_is_not_guessed_when_the_class_is_split(tmp_path):
    with pytest.raises(GradblameError, match="Name what was set with --only"):
        classroom(tmp_path, ANSWER, OTHER_SHEET)
