"""What a watch says of NaNs, of errors that belong to no kind, and of PyTorch's warnings."""

import copy
import linecache
import re
import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from gradblame.api.watching import explains
from gradblame.kinds.silent_overwrite import numpy_aliases
from gradblame.session import Session, explain_error
from support.watched import run


def leaf(*shape):
    return torch.ones(shape or (2,), requires_grad=True)


def recomputed_differently():
    sizes = iter((2, 1))
    checkpoint(lambda x: x[: next(sizes)].exp(), leaf(), use_reentrant=False).sum().backward()


def overlapping():
    values = torch.arange(4.0)
    values[1:] += values[:-1]


OTHER_ERRORS = {
    "Reduce it with `.mean()`": lambda: (leaf() * 2).backward(),
    "Use a real loss": lambda: (leaf().sum() * 1j).backward(),
    "`.detach().numpy()`": lambda: leaf().numpy(),
    "Drop `out=`": lambda: torch.exp(leaf(), out=torch.empty(2)),
    "as after `expand`": lambda: torch.ones(1).expand(3).add_(1),
    "overlaps the tensor": overlapping,
    "`resize_` cannot": lambda: leaf().resize_(4),
    "`deepcopy` met": lambda: copy.deepcopy(leaf() * 2),
    "its flag is fixed": lambda: (leaf() * 2).requires_grad_(False),
    "no registered parameter": lambda: torch.optim.SGD([], lr=0.1),
    "nothing to recompute": lambda: (
        checkpoint(torch.Tensor.detach, leaf(), use_reentrant=True).sum().backward()
    ),
    "another shape": recomputed_differently,
}


@pytest.mark.parametrize(("words", "program"), OTHER_ERRORS.items(), ids=OTHER_ERRORS)
def test_an_error_of_no_kind_is_explained_with_its_line(words, program):
    with pytest.raises((RuntimeError, ValueError)) as raised, Session() as session:
        program()
    for diagnosis in (session.diagnosis(), explain_error(raised.value)):
        (note,) = diagnosis.notes
        assert diagnosis.findings == ()
        assert words in note
        assert "test_messages.py:" in note


@pytest.mark.parametrize("deep", [False, True])
def test_a_warning_names_the_line_that_it_names_unwatched(deep):
    def warned():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default")
            for _ in range(5):
                torch.tensor(leaf())
                torch.tensor(leaf())
                F.mse_loss(torch.ones(2, 1), torch.ones(2))
                assert (leaf() * 2).grad is None
        return [(warning.filename, warning.lineno) for warning in caught]

    unwatched = warned()
    with Session(deep):
        watched = warned()
    assert watched[:4] == unwatched
    # Python forgets what it has shown when the filters change, as they do while a file is parsed.
    assert len(watched) <= 2 * len(unwatched)


@pytest.mark.parametrize(
    ("expression", "label"),
    [
        ("(x * 0).sqrt()", "`sqrt` of 0 in 3 of 3 elements: its derivative is not finite"),
        ("(x - 1).log() * 0", "`log` of 0 in 1 of 3 elements gives -inf"),
        ("1 / (x - 1)", "`div` of 1 by 0 in 1 of 3 elements gives inf"),
        ("(x - 1) ** 0.5", "`pow` of 0 to the power 0.5 in 1 of 3 elements: its derivative is"),
        ("(-x) ** 0.5", "`pow` of values from -3 to -1 to the power 0.5 in 3 of 3 elements gives"),
        ("(x * 40).exp()", "`exp` of 120 in 1 of 3 elements gives inf"),
        ("x[:1].std()", "`std` of 1 element gives NaN"),
    ],
)
def test_the_offending_input_is_described(expression, label):
    text = f"x = torch.tensor([1.0, 2, 3], requires_grad=True)\n({expression}).sum().backward()\n"
    (finding,) = run(text + "x.grad").findings
    assert finding.labels[0].text.startswith(label)


def test_light_watching_finds_nan_weights_at_its_end_even_if_the_model_is_gone():
    def train():
        net = nn.Linear(2, 1)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        (net(torch.ones(2)) * 0).sqrt().sum().backward()
        optimizer.step()

    with Session() as session:
        train()
        assert session.findings() == ()
    assert [(found.kind, found.blame) for found in session.findings()] == [("nan-gradient", None)]


def test_a_nan_loss_with_a_finite_gradient_gets_a_note():
    watched = run(
        "x = torch.ones(2, requires_grad=True)\ny = (-x).log()\ny.sum().backward()\nx.grad"
    )
    (note,) = watched.diagnosis.notes
    assert watched.findings == ()
    assert re.match(r"A loss is NaN because of cell \d+:2,", note)


@pytest.mark.parametrize(
    ("loss", "said", "unsaid"),
    [
        ("(x - 1).sqrt()", "Keep its input above 0", "Masking"),
        ("torch.where(x > 1, (x - 1).sqrt(), 0)", "Masking the result", "softmax"),
        ("torch.where(x > 1, (x - 1).log(), 0)", "Masking the result", "softmax"),
        ("(x * 200).softmax(0).log()", "Use `log_softmax`", "Masking"),
        ("x.masked_fill(x > 0, -torch.inf).add(x).softmax(0)", "hold only -inf", "Masking"),
        ("x * torch.full((3,), torch.inf)", "Use a finite value", "mask"),
        ("(x * 40).exp()", "before any update", "learning rate"),
    ],
)
def test_the_advice_on_a_nan_fits_what_the_program_did(loss, said, unsaid):
    text = f"x = torch.tensor([1.0, 2, 3], requires_grad=True)\n({loss}).sum().backward()\nx.grad"
    (finding,) = run(text).findings
    assert said in " ".join(finding.notes)
    assert unsaid not in " ".join(finding.notes)


def test_a_mapped_file_is_not_called_numpy(tmp_path, monkeypatch):
    monkeypatch.setattr(numpy_aliases, "MOST_BYTES", 8)
    torch.save(torch.ones(4), tmp_path / "weights.pt")
    with Session(deep=True) as session:
        (torch.load(tmp_path / "weights.pt", mmap=True) * leaf(4)).sum().backward()
    (note,) = session.diagnosis().notes
    assert "a mapped file" in note
    assert "NumPy" not in note


UNDEFINED = "import math, sys\nx = torch.tensor([-1.0, 2], requires_grad=True)\ny = x.sqrt()\n"


def ended_by(text):
    """Return the diagnosis of a program that an error ends, and that error."""
    name = f"<ended {hash(text)}>"
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    with pytest.raises((Exception, SystemExit)) as raised, Session(deep=True) as session:
        exec(compile(text, name, "exec"), {"torch": torch, "F": F})
    assert session.diagnosis().own_fault == ""
    return session.diagnosis(), raised.value


@pytest.mark.parametrize(
    "ending",
    [
        "torch.distributions.Normal(y, 1.0, validate_args=True)",
        "torch.multinomial(y.softmax(0), 1)",
        "F.binary_cross_entropy(y.sigmoid(), torch.ones(2))",
        "round(y.sum().item())",
        "assert y.isfinite().all()",
        "if y.isnan().any():\n    print(x * 2)\n    raise ValueError('stop')",
        "value = y.sum().item()\nif not math.isfinite(value):\n    sys.exit(1)",
    ],
)
def test_an_error_that_a_nan_causes_is_traced_to_its_origin(ending):
    diagnosis, error = ended_by(UNDEFINED + ending)
    (finding,) = diagnosis.findings
    assert (finding.kind, finding.blame.line) == ("nan-gradient", 3)
    assert finding.needed.line == (UNDEFINED + ending).count("\n") + 1
    assert explains(diagnosis, error)


@pytest.mark.parametrize(
    "ending",
    [
        "print(y.sum().item(), missing)",
        "y @ torch.ones(3)",
        "known = ~y.isnan()\nassert len(known) == 3",
        "if y.isnan().any():\n    {}['key']",
        "print(y)\nraise ValueError('no data')",
    ],
)
def test_another_error_is_not_put_down_to_a_nan(ending):
    assert ended_by(UNDEFINED + ending)[0].findings == ()


def test_a_masked_loss_shows_the_line_that_uses_the_missing_label():
    (finding,) = run("""\
        x = torch.ones(2, requires_grad=True)
        target = torch.tensor([1.0, torch.nan])
        errors = F.mse_loss(x, target, reduction="none")
        loss = errors[~target.isnan()].mean()
        loss.backward()
        x.grad
    """).findings
    assert [label.site.line for label in finding.labels] == [2, 3, 4, 5]
