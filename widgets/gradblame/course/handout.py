"""Copies the course to a learner's folder, and opens it there."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from gradblame.course.catalog import no_such
from gradblame.model.errors import GradblameError
from gradblame.storage.files import write_file

INDEX = "index.ipynb"
BACK_LINK = "back"
"""The id of the cell that links a sheet to the index."""
_Cell = dict[str, Any]
_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the notebooks. Under an editable install they are at the top of the checkout.
_PLACES = (_PACKAGE / "notebooks", _PACKAGE.parents[1] / "notebooks")


def course_files(solutions: bool = False) -> dict[str, bytes]:
    """Return the installed course's notebooks, by their paths within it."""
    course = next((place for place in _PLACES if (place / INDEX).is_file()), None)
    if course is None:
        raise GradblameError(f"The course is missing from {_PLACES[0]}. Install gradblame again.")
    folders = [".", "exercises", "self-tests", *(["solutions"] if solutions else [])]
    paths = (path for folder in folders for path in sorted((course / folder).glob("*.ipynb")))
    return {path.relative_to(course).as_posix(): path.read_bytes() for path in paths}


def only(files: Mapping[str, bytes], names: Collection[str]) -> dict[str, bytes]:
    """Return the notebooks of the named lessons and sheets, without the link to a missing index."""
    known = {PurePosixPath(path).stem: None for path in files}
    for name in names:
        if name not in known:
            raise no_such("lesson or sheet", name, known)
    chosen = {path: data for path, data in files.items() if PurePosixPath(path).stem in names}
    if INDEX in chosen:
        return chosen
    return {path: _with_cells(data, _unless_back_link) for path, data in chosen.items()}


def blank(notebook: bytes) -> bytes:
    """Return the notebook with no outputs, as if it had never been run."""
    return _with_cells(notebook, _without_outputs)


def _with_cells(notebook: bytes, change: Callable[[_Cell], _Cell | None]) -> bytes:
    """Return the notebook with each cell changed, or dropped where `change` returns None."""
    content = json.loads(notebook)
    content["cells"] = list(filter(None, map(change, content["cells"])))
    return f"{json.dumps(content, indent=1, ensure_ascii=False)}\n".encode()


def _unless_back_link(cell: _Cell) -> _Cell | None:
    return None if cell.get("id") == BACK_LINK else cell


def _without_outputs(cell: _Cell) -> _Cell:
    return {**cell, "outputs": [], "execution_count": None} if "outputs" in cell else cell


def with_source(notebook: bytes, source: str) -> bytes:
    """Tell the notebook's install cell where to get gradblame."""

    def stored(value: str) -> bytes:
        return json.dumps(f"SOURCE = {json.dumps(value)}")[1:-1].encode()

    return notebook.replace(stored(""), stored(source), 1)


def copy_missing(files: Mapping[str, bytes], folder: Path) -> list[str]:
    """Write the files that `folder` lacks, and return their names. No file is replaced."""
    if folder.exists() and not folder.is_dir():
        raise GradblameError(f"{folder} is a file. Name a folder for the course.")
    missing = [name for name in files if not os.path.lexists(folder / name)]
    for name in missing:
        path = folder / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise GradblameError(f"Cannot make {path.parent}: {error.strerror}.") from None
        write_file(path, files[name])
    return missing


def open_lab(folder: Path, first: str, options: Sequence[str] = ()) -> bool:
    """Open one notebook of the folder, until JupyterLab is shut down. False without JupyterLab."""
    try:
        from jupyterlab.labapp import LabApp
    except ModuleNotFoundError:
        return False
    LabApp.launch_instance(  # type: ignore[no-untyped-call]
        [
            f"--ServerApp.root_dir={folder.resolve()}",
            f"--LabApp.default_url=/lab/tree/{first}",
            "--ServerApp.allow_root=True",  # in a container, root is often the only user
            *options,
        ]
    )
    return True
