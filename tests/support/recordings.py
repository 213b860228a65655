"""Records a lesson's widgets in a real kernel, and writes a page that shows them."""

import json

from gradblame.view.render import assets
from support.kernel import running_kernel
from support.lessons import cells

_RECORD = "import json, gradblame.widget.recording as _r; print(json.dumps(_r.record_latest()))"
_CHOOSE_EDITS = """\
from gradblame.widget.widget import displayed as _shown
for _bench in [one.workbench for one in _shown.values() if one.workbench]:
    _offer = _bench.offer
    if _offer.findable and not _offer.edits:
        _found = _bench.find(_offer.limits)
        _offer.texts |= _found.originals
        _offer.edits = [(fix.title, fix.edit) for fix in _found.fixes[:1]]
    _offer.edits = [(label, edit) for label, edit in _offer.edits if label not in {skipped!r}]"""
_PAGE = """\
<!doctype html><html lang="en"><meta charset="utf-8"><title>Lesson</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<style>{style}</style>
<body data-theme="auto" style="margin: 0 auto; padding: 0 15px; max-width: {width}px">
<main>{data}</main>
<script type="module">
const source = new Blob([{script}], {{ type: "text/javascript" }});
const {{ renderRecorded }} = (await import(URL.createObjectURL(source))).default;
for (const data of document.querySelectorAll("main script"))
  await renderRecorded(data.parentNode, data.textContent);
</script>"""


def shows_a_widget(cell):
    return "Autograd graph:" in str(cell.get("outputs"))


def record_latest(kernel):
    recorded = kernel.run(_RECORD, history=False)
    assert not recorded.error, recorded.text
    return json.loads(recorded.text)


def recordings_of(lesson, python, folder, skipped=()):
    """Runs the lesson up to its last widget, without its slow tables of verdicts.

    A widget that offers no edit gets the best one of Find fixes. `skipped` edits are left out.
    """
    code = cells(lesson, "code")
    last = max(index for index, cell in enumerate(code) if shows_a_widget(cell))
    recordings = []
    with running_kernel(python, folder) as kernel:
        for cell in code[: last + 1]:
            if "show_verdicts(" not in cell.source:
                kernel.run(cell.source, cell.id)
            if shows_a_widget(cell):
                assert not kernel.run(_CHOOSE_EDITS.format(skipped=skipped), history=False).error
                recordings += record_latest(kernel)
    return recordings


def page_of(recordings, width=740):
    """Returns a page with the recordings in a column of that width, as a site has them."""
    data = (f'<div><script type="application/json">{one}</script></div>' for one in recordings)
    script = assets.script_safe(json.dumps(assets.script()))
    return _PAGE.format(style=assets.stylesheet(), width=width, data="".join(data), script=script)
