"""Tests whether a tensor is finite, and describes the inputs for which an op was not."""

from __future__ import annotations

import cmath
import ctypes
import functools
import math
from collections.abc import Sequence
from sys import byteorder
from typing import Any, NamedTuple

import torch

from gradblame.hooks import private
from gradblame.text import count

_SMALL = 2**14
_BYTES_AT = (ctypes.c_char * (8 * _SMALL)).from_address
_WIDTHS = {torch.bfloat16: 2, torch.float32: 4, torch.float64: 8} if byteorder == "little" else {}
_BETWEEN_OPERANDS = {"div": " by ", "true_divide": " by ", "pow": " to the power "}


def is_finite(tensor: torch.Tensor) -> bool:
    """Whether every element is finite. A tensor whose values cannot be read counts as finite."""
    width = _WIDTHS.get(tensor.dtype)
    if width and type(tensor) is torch.Tensor and tensor.is_cpu:
        # Starting a torch op takes longer than reading a small tensor. In these dtypes, the last
        # byte of a NaN or an infinity is a sign and seven ones.
        try:
            size = tensor.numel()
            if size <= _SMALL and tensor.is_contiguous() and (address := tensor.data_ptr()):
                last_bytes: Any = _BYTES_AT(address)[width - 1 : size * width : width]
                if 0x7F not in last_bytes and 0xFF not in last_bytes:
                    return True
        except RuntimeError:
            pass  # it has no plain memory
    if not (tensor.is_floating_point() or tensor.is_complex()) or private.has_own_dispatch(tensor):
        return True
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        return True
    try:
        values = tensor.detach() if tensor.requires_grad else tensor
        # A sum is several times faster than `isfinite`, but can overflow by itself.
        if cmath.isfinite(values.sum().item()):
            return True
        return bool((values.to_dense() if values.is_sparse else values).isfinite().all())
    except RuntimeError:
        return True


def has_nan(tensor: torch.Tensor) -> bool:
    return not is_finite(tensor) and bool(tensor.detach().isnan().sum())


def non_finite_value(tensor: torch.Tensor) -> str:
    """Return "NaN", "inf" or "-inf" for a tensor that is not finite."""
    if has_nan(tensor):
        return "NaN"
    return "-inf" if not tensor.is_complex() and tensor.detach().sum() < 0 else "inf"


def largest(tensors: Sequence[Any]) -> float:
    """Return the largest absolute value in the floating-point tensors among these."""
    return max((float(one.abs().max()) for one in _dense_floats(tensors)), default=0.0)


def near_overflow(size: float, dtype: torch.dtype) -> bool:
    """Whether the product of a few values of this size would overflow."""
    return size > math.sqrt(torch.finfo(dtype).max) / 100


class Offence(NamedTuple):
    """The inputs for which an op's result, or its derivative, is not finite."""

    text: str
    """For example "`sqrt` of 0 in 5 of 25 elements"."""
    overflowed: bool


def offence(op: str, operands: Sequence[Any], result: torch.Tensor) -> Offence:
    """Describe the values that the operands hold where `result` is not finite."""
    if result.layout != torch.strided or result.is_complex():
        return Offence(f"`{op}`", False)
    bad = ~result.detach().isfinite()
    where = f" in {int(bad.sum()):,} of {count(bad.numel(), 'element')}" if bad.numel() > 1 else ""
    inputs = [_at(bad, one) for one in operands[:2]] if _is_pointwise(op) else []
    if known := [values for values in inputs if values is not None]:
        size, has_zero = largest(known), any(bool((values == 0).any()) for values in known)
        grew = size > math.log(torch.finfo(result.dtype).max) - 1 and not has_nan(result)
        of = _BETWEEN_OPERANDS.get(op, " and ").join(map(_span, known))
        return Offence(f"`{op}` of {of}{where}", grew and not has_zero)
    tensors = [one for one in operands if isinstance(one, torch.Tensor)]
    if near_overflow(size := largest(tensors), result.dtype):
        return Offence(f"`{op}` of values as large as {size:.3g}{where}", True)
    if tensors and tensors[0].numel() < 2:
        return Offence(f"`{op}` of {count(tensors[0].numel(), 'element')}", False)
    first = _dense_floats(tensors[:1])
    return Offence(f"`{op}`" + (f" of {_span(first[0])}" if first else "") + where, False)


@functools.cache
def _is_pointwise(op: str) -> bool:
    packet = getattr(torch.ops.aten, op, None)
    overloads: list[str] = getattr(packet, "overloads", list)()
    return any(torch.Tag.pointwise in getattr(packet, name).tags for name in overloads)


def _at(bad: torch.Tensor, operand: Any) -> torch.Tensor | None:
    """Return an operand's values at the bad positions, if it can be broadcast to them."""
    if isinstance(operand, int | float):
        return torch.tensor([float(operand)], device="cpu")
    if not isinstance(operand, torch.Tensor) or operand.is_complex():
        return None
    try:
        return operand.detach().to(bad.device).expand(bad.shape)[bad].float()
    except RuntimeError:
        return None


def _dense_floats(tensors: Sequence[Any]) -> list[torch.Tensor]:
    real = (one for one in tensors if isinstance(one, torch.Tensor) and one.is_floating_point())
    return [one.detach() for one in real if one.numel() and private.storage_of(one) is not None]


def _span(values: torch.Tensor) -> str:
    low, high = float(values.min()) + 0.0, float(values.max()) + 0.0  # -0.0 reads as 0
    if low == high:
        return f"{low:.8g}" if abs(abs(low) - 1) < 1e-3 else f"{low:.3g}"
    digits = 8 if any(0 < abs(abs(end) - 1) < 1e-3 for end in (low, high)) else 3
    return f"values from {low:.{digits}g} to {high:.{digits}g}"
