"""Gives each of PyTorch's messages a page with a working example, and the front page its box."""

from __future__ import annotations

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from gradblame.kinds import KINDS
from gradblame.kinds.other_errors import explanation_of
from gradblame.view.render.assets import script_safe
from website.examples import Example, block
from website.recordings import widgets_of

_SHORT = Path(__file__).with_name("short_messages.toml")
_SETUP = ("%load_ext gradblame", "%%gradblame setup\nimport torch")
_LEAVE_GROUP = "if torch.distributed.is_initialized(): torch.distributed.destroy_process_group()"
_FIX = "Apply the fix"


def pages(source: Path) -> dict[Path, str]:
    """Return the text of each page that shows an example, by its path among the site's sources."""
    docs, front = source / "docs", source / "index.md"
    written = sorted([*docs.glob("kinds/*.md"), *docs.glob("messages/*.md")])
    texts = {path: path.read_text(encoding="utf-8") for path in written}
    examples = {path: Example.on(text) for path, text in texts.items()}
    for words, entry in tomllib.loads(_SHORT.read_text(encoding="utf-8")).items():
        slug = "-".join(re.findall(r"\w+", words.lower().replace("'", "")))
        path = docs / "messages" / f"{slug}.md"
        example = Example(f"import torch\n\n{entry['example']}", {_FIX: entry["fix"]})
        kind = next((kind.name for kind in KINDS if kind.raises(words)), "")
        texts[path] = _short_page(words, entry, example, kind)
        if kind:  # without a finding there is no graph to draw
            examples[path] = example

    table = f'<script type="application/json" id="messages">{_addresses(texts, source)}</script>'
    quick_start = Example.on((docs / "quick-start.md").read_text(encoding="utf-8"))
    *widgets, first = _widgets([*examples.values(), quick_start])
    for path, widget in zip(examples, widgets, strict=True):
        title, opening, rest = texts[path].split("\n\n", 2)
        texts[path] = "\n\n".join([title, opening, widget, rest])
    texts[front] = front.read_text(encoding="utf-8").replace("<!-- widget -->", first + table)
    return texts


def _widgets(examples: list[Example]) -> list[str]:
    cells = [cell for example in examples for cell in (*example.cells(), _LEAVE_GROUP)]
    widgets = (widget for shown in widgets_of([*_SETUP, *cells]) for widget in shown)
    return [re.sub(r"\bcell \d+", "cell 1", widget) for widget in widgets]  # each stands alone


def _addresses(texts: dict[Path, str], source: Path) -> str:
    """Return JSON with the words of each message, and the address of its page."""
    words = {part: f"docs/kinds/{kind.name}.html" for kind in KINDS for part in kind.messages}
    for path, text in texts.items():
        if block("text", text):
            title = text.partition("\n")[0].removeprefix("# ")
            words[title] = path.relative_to(source).with_suffix(".html").as_posix()
    return script_safe(json.dumps(words))


def _short_page(words: str, entry: dict[str, Any], example: Example, kind: str) -> str:
    """Return a page in the form of those in docs/messages/."""
    message, after = example.error(), example.edited(_FIX).error()
    if entry.get("today", words) not in message or after:
        raise ValueError(f'The example of "{words}" gives "{message}", and its fix "{after}".')
    explanation = explanation_of(message)
    if kind:
        explanation = f"{entry['explanation']} The fault's kind is [`{kind}`](../kinds/{kind}.md)."
    parts = [
        f"# {words}",
        f"```text\n{message.splitlines()[0]}\n```",
        explanation,
        f"```python\n{example.code}```",
        f"This edit fixes it:\n\n```diff\n{example.diff(_FIX)}\n```\n",
    ]
    return "\n\n".join(parts)
