"""A `verified` edit has the gradient of the out-of-place program, with PyTorch as the oracle.

GRADBLAME_EXAMPLES sets the number of programs.
"""

import os

import torch
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from gradblame.trial import Judge
from support.trials import PATIENT, program

START = """\
w = torch.tensor([0.3, -0.7, 1.1, 0.5], dtype=torch.float64, requires_grad=True)
c = torch.tensor([0.9, 0.4, -0.6, 1.3], dtype=torch.float64)
optimizer = torch.optim.SGD([w], lr=0.05)
gradients = []
for _ in range(2):
    h, side = w * 1, 0
"""
END = """\
    optimizer.zero_grad()
    ((h * c).sum() + side + w.square().sum()).backward()
    gradients.append(w.grad.clone())
    optimizer.step()
"""
OPS = ["h = h.tanh()", "h = h.sigmoid()", "h = h * w", "h = h + c", "side = side + (h * h).mean()"]
WRITES = {  # each with its out-of-place form
    "{h}.add_(w)": "h = h + w",
    "{h}.add_(1)": "h = h + 1",
    "{h}.mul_(c)": "h = h * c",
    "{h}.mul_(w)": "h = h * w",
    "{h}.sin_()": "h = h.sin()",
    "{h}[1] = w[0]": "h = torch.stack([h[0], w[0], h[2], h[3]])",
    "{h}.view(2, 2)[0].mul_(2)": "h = torch.cat([2 * h[:2], h[2:]])",
    "{h}.chunk(2)[1].add_(w[:2])": "h = torch.cat([h[:2], h[2:] + w[:2]])",
}
EDITS = {
    "out of place": lambda write: WRITES[write],
    "clone": lambda write: "h = h.clone(); " + write.format(h="h"),
    "unchanged": lambda write: write.format(h="h"),
    "data": lambda write: write.format(h="h.data"),
    "detach": lambda write: "h = h.detach().clone(); " + write.format(h="h"),
    "no_grad": lambda write: "with torch.no_grad(): " + write.format(h="h"),
    "lost": lambda write: write.format(h="h.clone()"),
}
EDIT = st.just("out of place") | st.just("clone") | st.sampled_from(list(EDITS))
STATEMENTS = st.lists(
    st.tuples(st.lists(st.sampled_from(OPS), max_size=2), st.sampled_from(list(WRITES)), EDIT),
    min_size=1,
    max_size=3,
)


def text_of(statements, edit=None):
    lines = [line for ops, write, own in statements for line in (*ops, EDITS[edit or own](write))]
    return START + "".join(f"    {line}\n" for line in lines) + END


def gradients_of(text):
    namespace = {"torch": torch}
    try:
        exec(text, namespace)
    except RuntimeError:
        return None
    return torch.stack(namespace["gradients"])


@settings(
    max_examples=int(os.environ.get("GRADBLAME_EXAMPLES", "40")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(STATEMENTS)
def test_verified_means_the_gradient_of_the_out_of_place_program(statements):
    before, after = text_of(statements, "unchanged"), text_of(statements)
    assume(gradients_of(before) is None)
    truth, found = gradients_of(text_of(statements, "out of place")), gradients_of(after)

    judgement = Judge(program(before), PATIENT).judge(program(after))

    assert (judgement.verdict == "failing") == (found is None), judgement.reason
    if judgement.verdict == "verified":
        torch.testing.assert_close(found, truth, rtol=1e-7, atol=1e-8)
    if {edit for _, _, edit in statements} == {"out of place"}:
        assert judgement.verdict == "verified", judgement.reason
