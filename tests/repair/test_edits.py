"""The exact text of edits, derived from real findings without any trial."""

import re
from pathlib import Path
from textwrap import dedent

import pytest

from gradblame.model.site import Source
from gradblame.repair import families
from gradblame.repair.edit_queue import EditQueue
from gradblame.source import cells_program
from support.watched import run

WRITE = "w = torch.ones(3, requires_grad=True)\ny = w.exp()\n{}\ny.sum().backward()\n"


def edits(text, family):
    diagnosis = run(text).diagnosis
    file = diagnosis.findings[0].blame.file
    plan = EditQueue(cells_program([Source(file, dedent(text))]), diagnosis, {})
    return [one.program.text_of(file) for one in plan.attempts if one.family == family]


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        ("y += 2 * w  # é stays", "y = y + 2 * w  # é stays"),
        ("é = 'ü'; y -= w - 1", "é = 'ü'; y = y - (w - 1)"),
        ("y /= 2 * w", "y = y / (2 * w)"),
        ("y *= 2 if w.ndim else 3", "y = y * (2 if w.ndim else 3)"),
        ("y += (\n  w  # why\n)", "y = y + (\n  w  # why\n)"),
        ("if True: y.sub_(1).div_( 2 )", "if True: y = y.sub(1).div( 2 )"),
        ("z = y.clamp_(0, 1)", "z = y.clamp(0, 1)"),
        ("torch.relu_(y)", "y = torch.relu(y)"),
        ("F.relu(y, inplace=True)", "y = F.relu(y)"),
        ("F.elu(y, inplace=True, alpha=2.0)", "y = F.elu(y, alpha=2.0)"),
        ("torch.abs(w.detach(), out=y.detach())", None),
        ("y.zero_()", "y = torch.zeros_like(y)"),
        ("y.data.mul_(2)", "y = y.mul(2)"),
        ("y.data[0] = 1", "y = y.clone()\ny[0] = 1"),
    ],
)
def test_a_write_goes_out_of_place(write, expected):
    assert edits(WRITE.format(write), "out-of-place") == (
        [WRITE.format(expected)] if expected else []
    )


def test_out_becomes_an_assignment():
    text = "u = torch.ones(3)\nloss = (nn.Parameter(u + 1) * u).sum()\n{}\nloss.backward()"
    (edit,) = edits(text.format("torch.exp(u, out=u)"), "out-of-place")
    assert edit == text.format("u = torch.exp(u)")


@pytest.mark.parametrize(
    "views", ["y.unbind(1)", "y.chunk(2, dim=1)", "torch.split(y, 1, 1)", "y.split([1, 1], 1)", "y"]
)
def test_views_are_taken_one_at_a_time(views):
    text = "y = torch.arange(4.0).view(2, 2).requires_grad_() * 1\na, b = {}\n{}\n"
    (edit,) = edits(text.format(views, "a.mul_(2)"), "single-views")
    ran, wanted = run(edit), run(text.format(views, "a = a * 2")).variables
    assert (ran.error, ran.findings) == (None, ())
    assert all(ran.variables[name].equal(wanted[name]) for name in "ab")


def test_wrapping_keeps_tabs_comments_and_the_inside_of_strings():
    head = "w = torch.ones(3, requires_grad=True)\nif True:\n\t# start\n"
    text = head + '\tw[0] = len("""a\n\tb""")  # four\n\tdone = 1'
    expected = head + '\twith torch.no_grad():\n\t\tw[0] = len("""a\n\tb""")  # four\n\tdone = 1'
    assert expected in edits(text, "no-grad")


def test_a_moved_statement_takes_its_comment_along_even_to_the_end_of_the_file():
    start = "w, u = torch.ones(3, requires_grad=True), torch.ones(3)\nloss = (w * u).sum()\n"
    text = start + "# for next time\nu.zero_()\nloss.backward()"
    assert start + "loss.backward()\n# for next time\nu.zero_()" in edits(text, "reorder")


def test_a_loop_of_backward_calls_becomes_one():
    text = "y = torch.ones(2, requires_grad=True).exp()\n{}\n"
    (edit,) = edits(text.format("for part in y:\n    part.backward()"), "one-backward")
    assert edit == text.format("sum(y).backward()")


def test_an_inplace_module_built_elsewhere_is_switched_off_from_outside():
    text = """\
        net = eval("nn.Sequential(nn.Linear(2, 2), nn.Sigmoid(), nn.ReLU(True))")
        net(torch.ones(2)).sum().backward()"""
    (edit,) = edits(text, "inplace-flag")
    assert run(edit).findings == ()


FROZEN = """\
class PeftModel:
    from_pretrained = staticmethod(lambda net, **_: net.requires_grad_(False))
model = PeftModel.from_pretrained(nn.Linear(2, 1){})
model(torch.ones(2)).sum().backward()
"""
REENTRANT = """\
from torch.utils.checkpoint import checkpoint
layer = nn.Linear(2, 1)
layer.gradient_checkpointing_enable, options = lambda **_: None, dict()
layer.gradient_checkpointing_enable({})
eval("checkpoint(layer, torch.ones(2), use_reentrant=True)").sum().backward()
"""
OPTIONS = "gradient_checkpointing_kwargs={}".format


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        (FROZEN, "", ", is_trainable=True"),
        (REENTRANT, "", OPTIONS('{"use_reentrant": False}')),
        (REENTRANT, OPTIONS("{'use_reentrant': True}"), OPTIONS('{"use_reentrant": False}')),
        (REENTRANT, OPTIONS("options"), OPTIONS('{**options, "use_reentrant": False}')),
    ],
)
def test_a_librarys_setting_is_offered_at_the_users_call(text, old, new):
    assert edits(text.format(old), "library-setting") == [text.format(new)]


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("p ** 0.5 + (1 - p) ** 0.5 + p ** 2", "p{0} ** 0.5 + (1 - p){0} ** 0.5 + p ** 2"),
        (
            "p.sqrt() + (p + 1).sqrt() + (2 * p).sqrt()",
            "p{0}.sqrt() + (p + 1).sqrt() + (2 * p){0}.sqrt()",
        ),
    ],
)
def test_like_ops_of_a_statement_are_guarded_together(loss, expected):
    text = "w = nn.Parameter(torch.zeros(2))\np = w * 1\n({}).sum().backward()\nOPT"
    text = text.replace("OPT", "torch.optim.SGD([w], 0.1).step()\n")
    guarded = expected.format(".clamp(min=1e-12)")
    assert edits(text.format(loss), "safe-input")[0] == text.format(guarded)


def test_the_manual_lists_every_family():
    page = (Path(__file__).parents[2] / "docs" / "fixes.md").read_text(encoding="utf-8")
    table = page.partition("## The edits")[2].partition("## Ranking")[0]
    first_column = "".join(re.findall(r"(?m)^\|([^|]*)", table))
    assert set(re.findall(r"`([\w-]+)`", first_column)) == {*families.FAMILIES, "tempting"}
