"""The one table of facts about torch functions, by name.

An op that the table lacks reads all its operands, is not linear, and writes if its name ends in an
underscore. Version counters, not this table, decide whether a write has happened.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from gradblame.caches import BoundedDict
from gradblame.hooks import private
from gradblame.hooks.tensor_map import tensors_in
from gradblame.model.finding import WriteCause

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Return no tensor data and make no node.
_QUERIES = _names(
    """dim size shape ndim ndimension numel nelement dtype device layout stride is_contiguous
    is_floating_point is_complex is_cuda is_cpu is_meta is_mps is_xpu is_sparse is_nested is_leaf
    is_quantized is_mkldnn is_inference element_size storage_offset data_ptr untyped_storage
    get_device names output_nr retains_grad requires_grad _version _base __len__ __hash__ __dir__
    __bool__ __index__ _is_all_true _is_any_true
    _record_function_exit _record_function_enter_new"""
)
# End in an underscore, but leave the values and the version alone.
_NOT_WRITES = _names("requires_grad_ detach_ share_memory_ rename_ _coalesced_")
_ASSIGNMENTS = _names(
    """__setitem__ __iadd__ __isub__ __imul__ __idiv__ __itruediv__ __ifloordiv__ __imod__ __ipow__
    __iand__ __ior__ __ixor__ __ilshift__ __irshift__"""
)
# Write although their names do not say so.
_HIDDEN_WRITES = ("data=", "batch_norm", "embedding", "dist.")

COLLECTIVE = "dist."
"""The prefix of the names of `torch.distributed`'s functions."""
# A collective writes to its first argument, unless it is listed here with another, or with None.
_COLLECTIVE_TARGETS = {"dist.gather": "gather_list", "dist.send": None, "dist.isend": None}

ACCESSORS = _names("data grad grad= detach register_hook")
RUN_ENGINE = _names("backward autograd.grad")
SET_REQUIRES_GRAD = _names("requires_grad_ requires_grad=")
TO_NUMPY = _names("numpy __array__")
TO_NUMBER = _names("item tolist __float__ __int__ __complex__")
DETACHES = _names("detach detach_")
COPIES_TO_LEAF = _names("tensor new_tensor asarray")
# Take only a dtype, a device or a shape from the operands after the first.
READS_FIRST_ONLY = _names("to type_as view_as expand_as reshape_as")
_READS_NO_VALUES = _names("grad grad= new backward __deepcopy__ zero_ register_hook")
SUMS = _names("add add_ sub sub_ __rsub__")
PRODUCTS = _names("mul mul_ div div_")
LINEAR = SUMS | _names("neg sum mean stack to float squeeze view clone")

# Cannot make an infinity or a NaN from finite operands.
KEEPS_FINITE = _names(
    """__getitem__ __iter__ view view_as reshape flatten unflatten squeeze unsqueeze expand
    expand_as repeat t T mT transpose permute contiguous chunk split unbind narrow select gather
    index_select cat stack clone detach data grad cpu cuda numpy item tolist requires_grad_
    abs neg relu relu_ leaky_relu tanh sigmoid sin cos max min amax amin maximum minimum
    broadcast_tensors __eq__ __ne__ eq ne gt ge lt le _set_grad_enabled
    max_pool2d embedding zeros ones zeros_like ones_like rand randn rand_like randn_like"""
)
# Can do so only by overflow. They save their operands, and not their result.
WEIGHTED_SUMS = _names("linear conv1d conv2d conv3d matmul mm bmm addmm")
# Give some of their operand's elements, and so can leave the bad ones out.
SELECTS = _names(
    """where masked_fill masked_fill_ masked_select __getitem__ __setitem__ nan_to_num nan_to_num_
    nansum nanmean"""
)
KEEP_STATISTICS = _names("batch_norm instance_norm")
# The prefixes of ops that raise for some values of an operand, such as NaN.
CHECKS_VALUES = tuple(
    _names(
        """multinomial bernoulli normal poisson binary_cross_entropy linalg_ cholesky svd pinverse
        histc histogram __int__"""
    )
)
ZEROES = _names("zero_ _foreach_zero_")
TESTS_FINITE = _names("isnan isinf isfinite")
RANDOM_FILLS = _names("uniform_ normal_ kaiming_uniform_ trunc_normal_")

# The prefixes of in-place ops' names.
_ARITHMETIC = ("add", "sub", "mul", "div", "lerp")
_ADJUSTMENTS = ("mul", "div", "clamp", "clip", "add", "sub", "nan_to_num", "amp", "masked", "neg")


def reads_shapes_only(name: str) -> bool:
    return name.endswith("_like") or (name.startswith("new_") and name != "new_tensor")


def reads_no_values(name: str) -> bool:
    """Whether the result holds nothing of the operands' values."""
    return name in _READS_NO_VALUES or reads_shapes_only(name)


def is_arithmetic(name: str) -> bool:
    """Whether an in-place op nearly always changes its target, unlike a repeated `clamp_`."""
    return name.removeprefix("_foreach_").startswith(_ARITHMETIC)


def scales(name: str) -> bool:
    """Whether an in-place op leaves zeros as they are, as clipping does."""
    return name.removeprefix("_foreach_").startswith(("mul", "div", "clamp", "clip"))


def adjusts(name: str) -> bool:
    """Whether an in-place op rescales or shifts its target, and does not replace it.

    The ops inside an optimizer's step go by the step's name, and count as adjustments.
    """
    stem = name.removeprefix("_foreach").lstrip("_")
    return stem.startswith((*_ADJUSTMENTS, COLLECTIVE)) or name.endswith(".step")


@dataclass(slots=True, frozen=True)
class Op:
    """What the mode needs to know of one torch function at each call."""

    name: str
    """A property's getter has the property's name, and its setter's name ends in "="."""
    is_query: bool
    in_place: bool
    is_operator: bool
    """From `torch.ops`, perhaps a custom one: only the versions can tell whether it writes."""
    may_write: bool
    """Even without `out=` or `inplace=True`."""
    direct: Callable[..., Any] | None = None
    """A faster way to make the same call."""


class _Ops(BoundedDict[Any, Op]):
    """Maps a torch function to its Op."""

    def __missing__(self, func: Callable[..., Any]) -> Op:
        name = getattr(func, "__name__", type(func).__name__)
        if name in ("__get__", "__set__", "__delete__"):
            owner = getattr(func, "__self__", None)
            attribute = getattr(getattr(owner, "fget", owner), "__name__", "")
            name = attribute if name == "__get__" else attribute + "="
        elif func is torch.autograd.grad:
            name = "autograd.grad"
        elif getattr(func, "__module__", "") == "torch.distributed.distributed_c10d":
            name = COLLECTIVE + name
        is_operator = isinstance(func, private.OPERATOR_TYPES)
        name = name.partition(".")[0] if is_operator else name
        underscored = name.endswith("_") and not name.endswith("__") and name not in _NOT_WRITES
        in_place = underscored or name in _ASSIGNMENTS
        may_write = in_place or is_operator or name.startswith(_HIDDEN_WRITES)
        direct = private.kernel_of(func) if is_operator and name in _QUERIES else None
        op = self[func] = Op(name, name in _QUERIES, in_place, is_operator, may_write, direct)
        return op


OPS = _Ops(10_000)


def argument(args: Args, kwargs: Kwargs, index: int, name: str) -> Any:
    return args[index] if index < len(args) else kwargs.get(name)


def targets_of(op: Op, args: Args, kwargs: Kwargs) -> tuple[list[torch.Tensor], WriteCause]:
    """Return the tensors that a call may write to, and the mechanism of that write."""
    first = args[:1] or tuple(kwargs.values())[:1]
    if op.in_place:
        return tensors_in(first), "index" if op.name == "__setitem__" else "in-place"
    if op.name in _COLLECTIVE_TARGETS:
        return tensors_in([kwargs.get(_COLLECTIVE_TARGETS[op.name] or "")]), "collective"
    if op.name.startswith(COLLECTIVE):
        return tensors_in(first), "collective"
    if kwargs.get("out") is not None:
        return tensors_in([kwargs["out"]]), "out"
    if kwargs.get("inplace"):
        return tensors_in(first), "inplace-flag"
    if op.name.startswith("embedding") and kwargs.get("max_norm") is not None:
        return tensors_in([argument(args, kwargs, 1, "weight")]), "max-norm"
    if op.is_operator:
        return tensors_in((*args, *kwargs.values())), "in-place"
    return [], ""


def written_part(op: Op, target: torch.Tensor, args: Args) -> torch.Tensor:
    """Return the slice for `x[2:4] = ...`, and the whole target for any other write."""
    if op.name != "__setitem__":
        return target
    parts = args[1] if isinstance(args[1], tuple) else (args[1],)
    if all(part is None or part is ... or type(part) in (int, slice) for part in parts):
        try:
            return target.detach()[args[1]]
        except (IndexError, TypeError, ValueError):
            pass  # the write itself is about to raise the same error
    return target
