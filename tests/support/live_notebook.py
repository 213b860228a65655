"""A notebook on a real kernel, with what the widget's buttons do to it."""

import json

WIDGET = """
import ipywidgets, msgspec
registry = getattr(ipywidgets.widgets.widget, "_instances", None) or ipywidgets.Widget.widgets
bench = [one for one in registry.values() if one.has_trait("opening")][-1].workbench
limits = bench.offer.limits
"""


class LiveNotebook:
    def __init__(self, kernel, *texts):
        self.kernel, self.texts, self.shown = kernel, list(texts), {}
        self._count = 0

    def run(self, *indices):
        """Runs these cells, or all. Returns what the last one showed."""
        for index in indices or range(len(self.texts)):
            executed = self._execute(self.texts[index], f"id-{index}")
            self.shown[index] = f"cell {self._count}"
        return executed

    def add(self, text):
        """Runs a new cell."""
        self.texts.append(text)
        return self.run(len(self.texts) - 1)

    def ask(self, expression, setup=""):
        """Returns the value of an expression about the latest widget's workbench, `bench`."""
        code = f"{WIDGET}{setup}\nprint(msgspec.json.encode({expression}).decode())"
        answer = self.kernel.run(f"exec({code!r}, dict(globals()))", history=False)
        assert not answer.error, answer.text
        return json.loads(answer.text.splitlines()[-1])

    def best_fix(self):
        """Presses Find fixes. Returns the trial that it then shows, if it recommends one."""
        trials = (fix["trial"] for fix in self.ask("bench.find(limits)")["fixes"])
        return next((one for one in trials if one and one["card"]["recommended"]), None)

    def judged(self, file, old, new):
        """Types an edit, and presses Apply."""
        text = f"bench.offer.texts[{file!r}].replace({old!r}, {new!r})"
        return self.ask(f"bench.apply({{{file!r}: {text}}}, limits)")

    def use(self, trial):
        """Presses Use this. Returns the advice."""
        for file, text in trial["cells"].items():
            self.texts[self._index(file, trial["replaced"][file])] = text
        self.ask(f"bench.write({trial['edit']!r})")
        return self.ask(f"bench.advice({trial['edit']!r}, {self.texts!r})")

    def follow(self, advice):
        """Presses Run the steps, none of which may raise."""
        assert not advice["restarts"]
        cells = [
            self._index(one["file"], one["text"]) if one["file"] and not one["is_gone"] else None
            for one in advice["steps"]
        ]
        for index, step in zip(cells, advice["steps"], strict=True):
            executed = self._execute(step["text"], None) if index is None else self.run(index)
            assert not executed.error, f"{advice['text']}\n{executed.text}"
        return executed

    def value(self, expression):
        return self.kernel.run(f"print({expression})", history=False).text.strip()

    def _execute(self, text, cell_id):
        self._count += 1
        print(f"In [{self._count}]: {text}")  # for the report of a failed test
        return self.kernel.run(text, cell_id)

    def _index(self, file, text):
        holding = [index for index, one in enumerate(self.texts) if one.strip() == text.strip()]
        assert holding, f"no cell has the text of {file}"
        return next((index for index in holding if self.shown.get(index) == file), holding[0])
