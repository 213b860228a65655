"""The anywidget class, which sends the first drawing to the browser and answers its calls."""

from __future__ import annotations

from collections.abc import Callable
from threading import Thread
from typing import Any, get_type_hints
from uuid import uuid4
from weakref import WeakValueDictionary

import anywidget
import msgspec
import traitlets

from gradblame.model.diagnosis import Diagnosis
from gradblame.model.errors import GradblameError
from gradblame.view.render import assets
from gradblame.view.render.page import to_json
from gradblame.widget.pages import Pages
from gradblame.widget.protocol import JobUpdate, Opening
from gradblame.widget.workbench import EditableCell, Workbench

CALLS: dict[type, tuple[str, ...]] = {
    Pages: ("graphs", "view", "export"),
    Workbench: ("warm_up", "apply", "find", "cancel", "recall", "write", "advice"),
}
"""The methods that the browser may call. Their arguments are checked against the annotations."""

displayed: WeakValueDictionary[str, DiagnosisWidget] = WeakValueDictionary()
"""The widgets that cells have shown, by their ids. `record_latest` takes them out."""


class DiagnosisWidget(anywidget.AnyWidget):
    """Shows a diagnosis. Given its `cell`, it also judges edits and finds fixes."""

    _esm = assets.script()
    _css = assets.stylesheet()

    opening = traitlets.Unicode().tag(sync=True)

    workbench: Workbench | None = None

    def __init__(self, diagnosis: Diagnosis, cell: EditableCell | None = None) -> None:
        self.id = uuid4().hex
        self.pages = pages = Pages(diagnosis, cell.program if cell else None)
        self.workbench = Workbench(diagnosis, cell, pages, self._announce) if cell else None
        offer = self.workbench.offer if self.workbench else None
        self._calls: dict[str, Callable[..., object]] = {
            name: getattr(owner, name)
            for owner in (pages, self.workbench)
            for name in CALLS.get(type(owner), ())
        }
        super().__init__(model_id=self.id, opening=to_json(Opening(self.id, pages.first(), offer)))
        self.on_msg(self._receive)

    def note_display(self) -> None:
        displayed[self.id] = self

    def close(self) -> None:
        if self.workbench:
            self.workbench.cancel()
        super().close()

    def _receive(self, _: object, request: dict[str, Any], __: object) -> None:
        """Answer from a thread, so that the kernel can hear "cancel" and run cells meanwhile."""
        self.send({"id": request["id"], "heard": True})
        Thread(target=self._answer, args=(request,), daemon=True).start()

    def _answer(self, request: dict[str, Any]) -> None:
        try:
            method = self._calls[request["name"]]
            types, given = get_type_hints(method), request["arguments"]
            arguments = {name: msgspec.convert(given[name], types[name]) for name in given}
            reply = {"result": to_json(method(**arguments))}
        except (GradblameError, msgspec.ValidationError) as error:
            reply = {"error": str(error)}
        except Exception as error:  # a thread's traceback would reach nobody
            reply = {"error": f"gradblame itself failed: {type(error).__name__}: {error}"}
        self.send({"id": request["id"], **reply})

    def _announce(self, update: JobUpdate) -> None:
        self.send({"update": to_json(update)})
