"""A difference has a type, and is expected only if it is just what a right fix makes."""

import pytest

from gradblame.trial import Judge
from support.trials import FIX, PATIENT, TRAINING, check, edited, program

HEALTHY = edited(TRAINING, FIX)
CUT = edited(HEALTHY, {"head(hidden)": "head(hidden.detach())"})
MEND = {".detach()": ""}
NEW_HEAD = "head = nn.Linear(4, 1)\n"
LEFT_OUT = edited(HEALTHY, {"for step": f"{NEW_HEAD}for step"})
HAND_OVER = {NEW_HEAD: "", "optimizer = ": f"{NEW_HEAD}optimizer = "}
STEP = "    optimizer.step()\n"

STALE = """\
body, head, x = nn.Linear(3, 4), nn.Linear(4, 1), torch.randn(5, 3)
optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.1)
features = body(x).tanh()
for step in range(4):
    optimizer.zero_grad()
    head(features).square().mean().backward()
    optimizer.step()
"""
AGAIN = {"head(features)": "head(body(x).tanh())"}
NO_LEAF = """\
w = torch.randn(3, requires_grad=True) * 0.5
optimizer = torch.optim.SGD([w], lr=0.1)
w.square().sum().backward()
optimizer.step()
"""
LEAF = {"optimizer = ": "w = w.detach().requires_grad_()\noptimizer = "}
SPOILT = """\
net = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for scale in (1, 0, 1):
    x = torch.rand(4, 3) * scale
    loss = (net(x / x.max()) - x).square().mean()
    if loss.isfinite():
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
"""
GUARD = {"x.max()": "x.max().clamp(min=1e-8)"}
NEVER_FINITE = """\
w = nn.Parameter(torch.tensor([-1.0, 2.0]))
optimizer = torch.optim.SGD([w], lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    w.sqrt().sum().backward()
    optimizer.step()
"""
SMALL_TERM = """\
w = nn.Parameter(torch.tensor([0.0, 2.0]))
optimizer = torch.optim.SGD([w], lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    ((w - 1).square().sum() + 0.001 * w.sqrt().sum()).backward()
    optimizer.step()
"""
ESTIMATED = """\
book, encoder, x = nn.Embedding(3, 4), nn.Linear(4, 4), torch.randn(3, 4)
optimizer = torch.optim.SGD([book.weight, *encoder.parameters()], lr=0.1)
for _ in range(4):
    z, codes = encoder(x), book(torch.arange(3))
    passed = z + (codes - z).detach()
    optimizer.zero_grad()
    (F.mse_loss(passed, x) + F.mse_loss(passed, z)).backward()
    optimizer.step()
"""
ONE_UNUSED = """\
net, x, t = nn.Linear(1, 1), torch.rand(4, 1, requires_grad=True), torch.rand(4, requires_grad=True)
column = t[:, None]
slopes = torch.autograd.grad(net(x * t[:, None]).sum(), [x, column], create_graph=True)
sum(slopes).square().mean().backward()
"""
HIDDEN_EARLY = """\
maker, critic = nn.Linear(2, 2), nn.Linear(2, 1)
first, second = (torch.optim.SGD(net.parameters(), lr=0.1) for net in (critic, maker))
for _ in range(3):
    fake = maker(torch.randn(4, 2)).tanh()
    fake.data *= 2
    first.zero_grad()
    critic(fake.detach()).mean().backward()
    first.step()
    second.zero_grad()
    critic(fake).mean().backward(inputs=list(maker.parameters()))
    second.step()
"""

EDITS = {
    HIDDEN_EARLY: {
        "recorded": ({"fake.data *= 2": "fake = fake * 2"}, "changed", ["path"], True),
        "another factor": ({"fake.data *= 2": "fake = fake * 3"}, "changed", ["forward"], False),
    },
    SMALL_TERM: {
        "guarded": ({"w.sqrt()": "(w.abs() + 1e-6).sqrt()"}, "changed", [], True),
        "without the term": ({" + 0.001 * w.sqrt().sum()": ""}, "changed", [], False),
    },
    ESTIMATED: {
        "the codes in the loss": ({"(passed, z)": "(codes, z)"}, "changed", ["path"], True),
        "on a rewritten line": (
            {"passed = z + (codes - z).detach()": "passed, own = z + (codes - z).detach(), codes"}
            | {"(passed, z)": "(own, z)"},
            "changed",
            ["path"],
            True,
        ),
        "taken apart": ({".detach()": ""}, "changed", ["path"], False),
    },
    ONE_UNUSED: {
        "the input used": ({"x * t[:, None]": "x * column"}, "changed", ["path"], True),
        "zeros": (
            {"=True)\nsum": "=True, materialize_grads=True)\nsum"},
            "changed",
            ["path"],
            False,
        ),
    },
    NEVER_FINITE: {
        "guarded": ({"w.sqrt()": "w.clamp(min=1e-8).sqrt()"}, "changed", [], True),
        "another function": ({".sqrt()": ".tanh()"}, "changed", [], False),
        "without the function": ({".sqrt()": ""}, "changed", [], False),
    },
    STALE: {
        "computed again": (AGAIN, "changed", ["forward"], True),
        "another function": ({"(features)": "(body(x).sigmoid())"}, "changed", ["forward"], False),
        "with a late change": (
            AGAIN | {".square()": ".square().mul(1 + (step > 2))"},
            "changed",
            ["forward"],
            False,
        ),
        "with one more step": (AGAIN | {"(4):": "(5):"}, "changed", ["steps"], False),
    },
    NO_LEAF: {
        "made a leaf": (LEAF, "changed", ["path"], True),
        "with another rate": (LEAF | {"0.1": "0.2"}, "changed", ["path"], False),
        "without the factor": ({" * 0.5": ""}, "changed", ["path"], False),
    },
    SPOILT: {
        "guarded": (GUARD, "changed", ["steps"], True),
        "with another loss": (GUARD | {".square()": ".abs()"}, "changed", ["steps"], False),
    },
    CUT: {
        "the cut mended": (MEND, "changed", ["path"], True),
        "with the sign flipped": (MEND | {"= F.mse": "= -F.mse"}, "changed", ["forward"], False),
        "with another rate": (MEND | {"0.1": "0.2"}, "changed", ["path", "update"], False),
        "with a late change": (
            MEND | {"x[:, :1]": "x[:, :1] + (step > 9)"},
            "changed",
            ["path"],
            False,
        ),
        "only ignored": ({":1])": ":1])  # gradblame: ignore[cut-graph]"}, "masked", [], False),
    },
    LEFT_OUT: {
        "handed over": (HAND_OVER, "changed", ["update"], True),
        "with another rate": (HAND_OVER | {"0.1": "0.2"}, "changed", ["update"], False),
    },
    TRAINING: {
        "another forward pass": (
            {"hidden += 1": "hidden = hidden + 2"},
            "changed",
            ["forward"],
            False,
        ),
        "clipped": (
            FIX | {STEP: "    nn.utils.clip_grad_norm_(body.parameters(), 1e-3)\n" + STEP},
            "changed",
            ["path"],
            False,
        ),
        "one more step": (FIX | {"(12)": "(13)"}, "changed", ["steps"], False),
    },
}


@pytest.mark.parametrize(
    "text",
    EDITS,
    ids=[
        "a hidden write before another loss",
        "a NaN in a small term",
        "a straight-through estimator",
        "an unused input",
        "no finite loss",
        "old values",
        "no reference",
        "statistics",
        "a cut",
        "no update",
        "an overwrite",
    ],
)
def test_the_type_of_a_difference_and_whether_it_is_expected(text):
    judge, found = Judge(program(text), PATIENT), {}
    for name, (changes, *_) in EDITS[text].items():
        one = judge.judge(program(edited(text, changes)))
        found[name] = changes, one.verdict, [each.type for each in one.differences], one.is_expected
        assert ("That is expected" in one.reason) == one.is_expected, one.reason
    assert found == EDITS[text]


def test_cutting_off_a_parameter_that_nothing_trains_is_masked():
    text = """
        net = nn.Linear(2, 1)
        net.scale = nn.Parameter(torch.zeros(2)).exp()
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        for _ in range(4):
            optimizer.zero_grad()
            net(net.scale).square().sum().backward()
            optimizer.step()
    """
    check(text, ({".exp()": ".exp().detach()"}, "masked: .*only cuts that parameter off"))


def test_every_finding_sets_the_reference():
    """The overwrite comes first. The cut asks that the edit brings a gradient to `body`."""
    both = edited(
        TRAINING, {"body(x).tanh()": "head(body(x).detach()).tanh()", "head(hidden)": "hidden"}
    )
    both = edited(both, {"    hidden += 1": "    if step == 8: hidden += 1"})
    judge = Judge(program(both), PATIENT)
    assert {one.kind for one in judge.control().findings} == {"overwritten", "cut-graph"}
    judgement = judge.judge(program(edited(both, FIX | MEND)))
    assert (judgement.verdict, judgement.is_expected) == ("changed", True), judgement.reason


def test_a_program_that_stops_on_a_nan_is_compared_until_then():
    check_loss = "    loss = loss + (5.0 - torch.tensor(step)).sqrt()\n    assert loss.isfinite()\n"
    text = edited(HEALTHY, {"    optimizer.zero_grad()": f"{check_loss}    optimizer.zero_grad()"})
    mend = {".sqrt()": ".abs().sqrt()"}
    check(
        text,
        (mend, "changed.*Before the fault, the two programs agree"),
        (mend | {"lr=0.1": "lr=0.2"}, "changed.*Before the fault, the update of `body` differs"),
    )


def test_a_step_whose_loss_is_a_constant_may_be_skipped():
    constant = "    if step == 3: loss = torch.tensor(0.0)\n    optimizer.zero_grad()"
    text = edited(HEALTHY, {"    optimizer.zero_grad()": constant})
    check(text, ({"loss = torch.tensor(0.0)": "continue"}, "changed.*other steps are as before"))
