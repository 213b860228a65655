"""The files that `make site` has built. `make test-site` builds them first."""

import json
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from gradblame.course.tasks.task import task_named
from support.lessons import LESSONS, cells, offered_edits, stored_verdicts, task_in
from support.site import SITE, lesson_page, parsed, recordings_on
from website.examples import Example
from website.repository import Repository

ROOT = Path(__file__).parents[2]
PAGES = sorted(page for page in SITE.rglob("*.html") if "_static" not in page.parts)

each_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)


def recorded_verdicts(page):
    recordings = map(json.loads, recordings_on(page))
    tables = ({e["label"]: e["card"]["verdict"] for e in one["edits"]} for one in recordings)
    return list(filter(None, tables))


def test_each_link_leads_to_a_file_and_an_anchor_and_nothing_loads_from_elsewhere():
    assert len(PAGES) > len(LESSONS)
    broken = []
    for page in PAGES:
        for element in parsed(page).select("[href], [src]"):
            url = urlsplit(element.get("href") or element.get("src") or "")
            target = (page.parent / unquote(url.path)).resolve() if url.path else page
            if url.scheme or url.netloc:
                is_right = url.scheme == "data" or (element.name, url.scheme) == ("a", "https")
            else:
                is_right = target.is_file() and SITE in target.parents
                if is_right and url.fragment:
                    is_right = parsed(target).find(id=url.fragment)
            if not is_right:
                broken.append((page.name, url.geturl()))
    assert broken == []
    styles = "".join(path.read_text(encoding="utf-8") for path in SITE.rglob("*.css"))
    assert not re.search(r"""(url\(|@import )["']?(https?:)?//""", styles)


def test_no_page_holds_a_path_of_the_machine_that_built_it():
    assert [page.name for page in PAGES if str(ROOT) in page.read_text(encoding="utf-8")] == []


@each_lesson
def test_a_lesson_is_small_and_has_the_verdicts_that_it_teaches(lesson):
    page = lesson_page(lesson)
    loaded = parsed(page).select("link[rel=stylesheet], script[src], img[src^='..']")
    files = [page.parent / urlsplit(one.get("href") or one["src"]).path for one in loaded]
    assert sum(path.stat().st_size for path in (page, *files)) < 1_500_000
    taught = stored_verdicts(lesson)
    assert recorded_verdicts(page) == [taught[name] for name in offered_edits(lesson)]


@each_lesson
def test_answers_and_solutions_are_folded(lesson):
    page = parsed(lesson_page(lesson))
    assert not page.select("article details[open]")
    folded = {fold.text for fold in page.select("details > pre")}
    for name in filter(None, map(task_in, cells(lesson, "code"))):
        assert task_named(name).solution.strip() in folded
    boxes = [box for box in page.select("blockquote") if box.text.strip().startswith("Predict.")]
    assert boxes
    for after in filter(None, (box.find_next_sibling() for box in boxes)):
        if "cell" in after.get("class", ()) and not after.select(".recorded"):
            assert all(output.find_parent("details") for output in after.select(".cell_output"))


@each_lesson
def test_a_lesson_links_to_its_blank_notebook_which_installs_what_colab_opens(lesson):
    page = parsed(lesson_page(lesson))
    assert page.select_one("a[download]")["href"] == lesson.name
    code = cells(lesson_page(lesson).with_suffix(".ipynb"), "code")
    assert not any(cell.outputs for cell in code)
    source = re.search(r'SOURCE = "(.*?)"', code[0].source)[1]
    links = {link["href"] for link in page.select("a[href^='https://colab.']")}
    repository = source.removeprefix("git+https://github.com/")
    colab = f"https://colab.research.google.com/github/{repository}/blob/gh-pages/notebooks/"
    assert links == ({colab + lesson.name} if source else set())


def test_the_widget_on_a_faults_page_has_the_verdicts_of_its_table():
    for source in [*ROOT.glob("docs/kinds/*.md"), *ROOT.glob("docs/messages/*.md")]:
        page = (SITE / source.relative_to(ROOT)).with_suffix(".html")
        assert recorded_verdicts(page) == [Example.on(source.read_text(encoding="utf-8")).verdicts]


@pytest.mark.parametrize("ending", ["", "/", ".git"])
def test_the_repository_is_read_from_its_address(ending):
    repository = Repository.at(f"https://github.com/some-one/grad.blame{ending}")
    assert repository.requirement == "git+https://github.com/some-one/grad.blame"


@pytest.mark.parametrize("address", ["some-one/gradblame", "https://example.org/a/b"])
def test_another_address_is_refused(address):
    with pytest.raises(ValueError, match="OWNER/NAME"):
        Repository.at(address)
