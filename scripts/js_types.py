"""Writes the types of all that Python sends to the widget's JavaScript: python scripts/js_types.py

`tsc` checks the JavaScript against them, and a test checks that the file is up to date.
"""

import json
from pathlib import Path
from typing import Any, get_type_hints

from msgspec import inspect

from gradblame.view.render.saved_page import SavedPage
from gradblame.widget.protocol import JobUpdate, Opening
from gradblame.widget.widget import CALLS

PATH = Path(__file__).parents[1] / "widgets/gradblame/view/static/shapes.d.ts"
SCALARS = {
    inspect.StrType: "string",
    inspect.IntType: "number",
    inspect.FloatType: "number",
    inspect.BoolType: "boolean",
    inspect.NoneType: "null",
}


class Declarations:
    """Translates types, and collects an interface for each struct that it meets."""

    def __init__(self) -> None:
        self.interfaces: dict[str, list[str]] = {}

    def of(self, annotation: Any) -> str:
        return self._translate(inspect.type_info(annotation))

    def _translate(self, info: inspect.Type) -> str:
        match info:
            case inspect.StructType():
                return self._struct(info)
            case inspect.LiteralType(values=values):
                return " | ".join(map(json.dumps, values))
            case inspect.UnionType(types=types):
                return " | ".join(map(self._translate, types))
            case inspect.ListType(item_type=item) | inspect.VarTupleType(item_type=item):
                return f"Array<{self._translate(item)}>"
            case inspect.TupleType(item_types=items):
                return f"[{', '.join(map(self._translate, items))}]"
            case inspect.DictType(value_type=value):
                return f"Record<string, {self._translate(value)}>"
        return SCALARS[type(info)]

    def _struct(self, info: inspect.StructType) -> str:
        name = info.cls.__name__
        if name not in self.interfaces:
            lines = self.interfaces[name] = []
            for field in info.fields:
                optional = "?" * (info.cls.__struct_config__.omit_defaults and not field.required)
                lines.append(f"{field.encode_name}{optional}: {self._translate(field.type)};")
        return name


def declarations() -> str:
    found = Declarations()
    for root in (Opening, JobUpdate, SavedPage):
        found.of(root)
    calls = found.interfaces["Calls"] = []
    for owner, names in CALLS.items():
        for name in names:
            types = get_type_hints(getattr(owner, name))
            result = found.of(types.pop("return"))
            arguments = "; ".join(f"{key}: {found.of(value)}" for key, value in types.items())
            calls.append(f"{name}(args: {{ {arguments} }}): {result};")
    text = "// Written by scripts/js_types.py, from the Python types. Do not edit.\n"
    text += "declare namespace py {\n"
    for name, lines in sorted(found.interfaces.items()):
        text += "\n    ".join([f"  interface {name} {{", *lines]) + "\n  }\n"
    return text + "}\n"


if __name__ == "__main__":
    PATH.write_text(declarations(), encoding="utf-8")
