"""Records widgets in a real kernel, and writes a page that shows them."""

import json

from gradblame.view.render import assets

_RECORD = "import json, gradblame.widget.recording as _r; print(json.dumps(_r.record_latest()))"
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


def page_of(recordings, width=740):
    """Returns a page with the recordings in a column of that width, as a site has them."""
    data = (f'<div><script type="application/json">{one}</script></div>' for one in recordings)
    script = assets.script_safe(json.dumps(assets.script()))
    return _PAGE.format(style=assets.stylesheet(), width=width, data="".join(data), script=script)
