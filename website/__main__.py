"""Puts the site's sources together in build/, records its widgets, and runs Sphinx."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sphinx.cmd.build import build_main

from gradblame.course.handout import blank, course_files, with_source
from gradblame.view.render import assets
from website import lessons, messages
from website.repository import Repository

ROOT = Path(__file__).resolve().parents[1]


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def stage(source: Path, repository: Repository | None) -> None:
    """Write the sources. They lie as in the repository, so that the same links work in both."""
    shutil.copytree(ROOT / "docs", source / "docs")
    shutil.copytree(ROOT / "notebooks" / "figures", source / "notebooks" / "figures")
    shutil.copytree(ROOT / "website" / "static", source / "_static")
    for page in (ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("website/*.md")):
        shutil.copy(page, source)

    notebooks = course_files()
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        explained = pool.submit(messages.pages, source)
        pages = pool.map(lambda name: lessons.page(name, notebooks, repository), notebooks)
        for name, text in zip(notebooks, pages, strict=True):
            write(source / "notebooks" / name, text)
        for path, text in explained.result().items():
            write(path, text)
    for name, notebook in notebooks.items():
        if repository:
            notebook = with_source(notebook, repository.requirement)
        write(source / "_extra" / "notebooks" / name, blank(notebook).decode())

    # A classic script, since a browser loads no module from a page that was opened as a file.
    write(source / "_static" / "widget.js", f"const WIDGET = {json.dumps(assets.script())};\n")
    write(source / "_static" / "widget.css", assets.stylesheet())


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m website", description=__doc__)
    parser.add_argument("--repository", default="", help="https://github.com/OWNER/NAME")
    address = parser.parse_args().repository
    try:
        repository = Repository.at(address) if address else None
    except ValueError as error:
        parser.error(str(error))
    source, built, site = ROOT / "build" / "site-source", ROOT / "build" / "site", ROOT / "site"
    for folder in (source, built, site):
        shutil.rmtree(folder, ignore_errors=True)
    stage(source, repository)
    folders = ["--conf-dir", ROOT / "website", "--doctree-dir", source / ".doctrees", source, built]
    status = build_main(["--quiet", "--fail-on-warning", "--nitpicky", *map(str, folders)])
    if status == 0:
        built.rename(site)
    return status


if __name__ == "__main__":
    sys.exit(main())
