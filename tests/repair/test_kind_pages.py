"""Every example, message and verdict on the pages of faults, and in the quick start, is true."""

import re
import tomllib
from pathlib import Path

import pytest

from gradblame.kinds import KINDS
from gradblame.kinds.other_errors import _EXPLANATIONS
from gradblame.model.site import Source
from gradblame.source import cells_program
from gradblame.trial import Judge
from support.command import gradblame, write
from support.trials import PATIENT
from support.watched import run
from website.examples import Example, block

ROOT = Path(__file__).parents[2]
PAGES = {
    path.stem: path.read_text(encoding="utf-8")
    for path in sorted([*ROOT.glob("docs/kinds/*.md"), *ROOT.glob("docs/messages/*.md")])
}
QUICK_START = (ROOT / "docs" / "quick-start.md").read_text(encoding="utf-8")
EXAMPLES = [
    pytest.param(re.search(r"The kind is \[?`(.+?)`", page)[1], section, id=f"{name}-{number}")
    for name, page in PAGES.items()
    for number, section in enumerate(page.split("\n## "), 1)
]


def test_each_kind_has_a_page():
    assert {page.stem for page in ROOT.glob("docs/kinds/*.md")} == {spec.name for spec in KINDS}


def test_each_message_is_in_the_title_of_a_page():
    short = tomllib.loads((ROOT / "website" / "short_messages.toml").read_text(encoding="utf-8"))
    titles = "\n".join([*short, *(page.partition("\n")[0] for page in PAGES.values())])
    messages = [*_EXPLANATIONS, *(words for kind in KINDS for words in kind.messages)]
    assert [words for words in messages if words not in titles] == []


@pytest.mark.parametrize(("kind", "section"), EXAMPLES)
def test_the_example_shows_the_message_and_the_kind(kind, section):
    watched = run(block("python", section))
    assert (*watched.findings, *watched.diagnosis.warnings)[0].kind == kind
    if message := block("text", section).strip():
        words = ".+".join(map(re.escape, message.split("…")))
        assert re.match(words, f"{type(watched.error).__name__}: {watched.error}"), watched.error
        assert not section.startswith("# ") or section[2:].partition("\n")[0] in str(watched.error)
    else:
        assert watched.error is None


@pytest.mark.parametrize(
    ("kind", "section"), [*EXAMPLES, pytest.param("overwritten", QUICK_START, id="quick-start")]
)
def test_each_edit_gets_its_stated_verdict(kind, section):
    example = Example.on(section)
    assert len(example.edits) == section.count("\n|") - 2 > 0
    judge = Judge(cells_program([Source("cell 1", example.code)]), PATIENT)
    for label, verdict in example.verdicts.items():
        judgement = judge.judge(cells_program([Source("cell 1", example.edited(label).code)]))
        assert judgement.verdict == verdict, f"{label}: {judgement.reason}"


def test_the_quick_start_is_short_and_can_be_followed(tmp_path):
    assert len(QUICK_START.split()) < 500
    example = Example.on(QUICK_START)
    write(tmp_path, {"train.py": example.code})
    assert block("none", QUICK_START) in gradblame(tmp_path, "run", "train.py").err
    assert gradblame(tmp_path, "fix", "--write", "train.py").status == 0
    assert (tmp_path / "train.py").read_text() == example.edited("Make a new tensor").code
