"""A lesson's widget, recorded in a real kernel and shown in a page without one."""

# ruff: noqa: F811
import json
import sys

import pytest
import torch
from playwright.sync_api import expect

from support.browser import browser, page  # noqa: F401
from support.kernel import running_kernel
from support.recordings import page_of, record_latest
from support.widget import DRAWN, broken_edges, press, serious_violations, try_edit

pytestmark = pytest.mark.browser

EDITS = """\
edits = {
    "Out of place": {"score += 1": "score = score + 1"},
    "Through .data": {"score += 1": "score.data += 1"},
    "A comment": {"score += 1": "score.data += 1  # gradblame: ignore[silent-overwrite]"},
    "A typo": {"score += 1": "score +="},
}"""
CELL = """\
%%gradblame --values --edits edits
import torch
weight = torch.tensor([0.0, 1.0], requires_grad=True)
score = weight.exp()
score += 1  # </script>
score.sum().backward()"""
RECURRENT = """\
%%gradblame --values --edits detach
import torch
rnn, hidden = torch.nn.RNNCell(1, 2), torch.zeros(1, 2)
for step in range(4):
    hidden = rnn(torch.full((1, 1), float(step)), hidden)
    hidden.sum().backward()"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with running_kernel(sys.executable, tmp_path_factory.mktemp("kernel")) as started:
        started.run("%load_ext gradblame")
        yield started


@pytest.fixture(scope="module")
def recording(kernel):
    for cell in (EDITS, CELL):
        kernel.run(cell)
    [recorded] = record_latest(kernel)
    assert record_latest(kernel) == []
    return recorded


@pytest.fixture
def widgets(page, recording, tmp_path):
    path, trouble = tmp_path / "lesson.html", []
    path.write_text(page_of([recording] * 2), "utf-8")
    local = (path.as_uri(), "blob:", "data:")
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.url.startswith(local) or trouble.append(request.url))
    page.goto(path.as_uri())
    expect(page.locator(DRAWN)).to_have_count(2)
    yield page.locator(DRAWN).all()
    assert trouble == []


def test_each_edit_has_its_verdict_and_nothing_offers_to_run_code(widgets):
    widget, other = widgets
    expect(widget).to_contain_text(f"recorded with torch {torch.__version__.partition('+')[0]}")
    expect(widget.locator(".gb-edits [data-verdict]")).to_have_count(0)
    assert try_edit(widget, "A typo") == "failing"
    assert try_edit(widget, "Through .data") == "masked"
    assert try_edit(widget, "A comment") == "masked"
    assert try_edit(widget, "Out of place") == "verified"
    expect(broken_edges(widget)).to_have_count(0)
    expect(broken_edges(other)).to_have_count(1)
    expect(widget.locator("textarea")).to_have_count(0)
    for name in ("Apply", "Find fixes", "Limits", "Export", "Use this"):
        expect(widget.get_by_role("button", name=name, exact=True)).to_have_count(0)
    press(widget, "Before")
    expect(broken_edges(widget)).to_have_count(1)
    press(widget, "Reset")
    expect(widget.locator(".gb-verdict")).to_have_count(0)


def test_it_follows_the_theme_of_the_site_and_passes_axe(widgets, page):
    try_edit(widgets[0], "Through .data")
    for system in ("light", "dark"):
        page.emulate_media(color_scheme=system)
        for site in ("light", "dark", "auto"):
            page.evaluate("(theme) => { document.body.dataset.theme = theme }", site)
            expect(widgets[0]).to_have_attribute("data-theme", system if site == "auto" else site)
        assert serious_violations(page.locator("main")) == []


def test_after_a_fix_the_graph_is_that_of_the_iteration_with_the_fault(kernel):
    """In the first iteration the input and the state are zero, and so are the gradients."""
    kernel.run('detach = {"Detach": {", hidden)": ", hidden.detach())"}}')
    kernel.run(RECURRENT)
    [saved] = map(json.loads, record_latest(kernel))
    [[before, after]] = saved["edits"][0]["graphs"]
    [panel] = saved["pages"][after]["panels"]
    assert panel["iteration"] == saved["pages"][before]["panels"][0]["iteration"] == 2
    assert "gb-grad-finite" in panel["view"]["whole"]["svg"]
    assert "gb-grad-zero" not in panel["view"]["whole"]["svg"]


def test_find_fixes_lists_no_edit_and_no_title_twice(kernel):
    record_latest(kernel)
    kernel.run(
        "%%gradblame\nimport torch\nmodel = torch.nn.Linear(2, 1)\n"
        "sizes = [p.abs().sum().item() for p in model.parameters()]\n"
        "penalty = torch.tensor(sizes).sum()\n"
        "optimizer = torch.optim.SGD(model.parameters(), lr=0.1)\n"
        "loss = model(torch.ones(2)).square().sum() + 0.1 * penalty\n"
        "loss.backward()\noptimizer.step()"
    )
    found = kernel.run(
        "import json; from gradblame.widget.widget import displayed\n"
        "bench = displayed.popitem()[1].workbench\n"
        "print(json.dumps([(f.title, str(f.edit)) for f in bench.find(bench.offer.limits).fixes]))",
        history=False,
    )
    titles, edits = zip(*json.loads(found.text), strict=True)
    assert len(set(titles)) == len(set(edits)) == len(titles) > 1
