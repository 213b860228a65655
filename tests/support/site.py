"""Reads the pages that `make site` has built."""

from functools import cache
from pathlib import Path

from bs4 import BeautifulSoup

SITE = Path(__file__).parents[2] / "site"


@cache
def parsed(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


def lesson_page(lesson):
    return SITE / "notebooks" / f"{lesson.stem}.html"


def recordings_on(page):
    return [one.string for one in parsed(page).select(".recorded > script")]
