"""The quick test for NaN and infinity gives the same answer as PyTorch's own."""

import pytest
import torch

from gradblame.kinds.nan_gradient.finite import is_finite

LAYOUTS = {
    "whole": lambda x: x,
    "later rows": lambda x: x[1:],
    "earlier rows": lambda x: x[:-1],
    "transposed": lambda x: x.t(),
    "one column": lambda x: x[:, 0],
    "expanded": lambda x: x[-1].expand(50, -1),
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_agrees_with_isfinite(dtype, layout):
    largest = torch.finfo(dtype).max
    for value in (1.0, largest, -largest, float("inf"), -float("inf"), float("nan")):
        for position in ((0, 0), (2, 3)):
            values = torch.ones(3, 4, dtype=dtype)
            values[position] = value
            part = LAYOUTS[layout](values)
            assert is_finite(part) == bool(part.isfinite().all())
