"""Wraps the private PyTorch APIs that a watch relies on, and names any that is missing."""

from __future__ import annotations

import functools
import operator
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, TypeVar

import torch

from gradblame.hooks import private_old
from gradblame.hooks.private_old import readable
from gradblame.hooks.private_old import referent as referent
from gradblame.hooks.private_old import set_version as set_version
from gradblame.model.errors import GradblameError
from gradblame.model.version_error import parse_version_error

Node = Any  # torch's own Node type lacks the saved values and `variable`
Function = TypeVar("Function", bound=Callable[..., Any])

COMPILED_NODE = "CompiledFunctionBackward"
MODULE_HOOK_NODE = "BackwardHookFunctionBackward"
ATTRIBUTE = "ctx."
_EVAL_FRAME = str(Path("_dynamo", "eval_frame.py"))
_CHECKPOINT = str(Path("utils", "checkpoint.py"))
TORCH_VERSION = str(torch.__version__)


def _check_version() -> None:
    if private_old.RELEASE < private_old.OLDEST:
        oldest = ".".join(map(str, private_old.OLDEST))
        raise GradblameError(f"gradblame needs torch {oldest} or later. This is {TORCH_VERSION}.")


def _missing(name: str) -> GradblameError:
    return GradblameError(
        f"gradblame relies on `{name}`, which torch {TORCH_VERSION} does not have."
    )


def need(path: str) -> Any:
    """Return `torch.<path>`, or raise an error that names it."""
    try:
        return operator.attrgetter(path)(torch)
    except AttributeError:
        raise _missing(f"torch.{path}") from None


_check_version()

next_sequence: Callable[[], int] = need("autograd._get_sequence_nr")
running_node: Callable[[], Node] = need("_C._current_autograd_node")
in_functorch: Callable[[], bool] = need("_C._are_functorch_transforms_active")
_without_functions: Callable[[], AbstractContextManager[Any]] = need("_C.DisableTorchFunction")
_dispatch_mode_count: Callable[[], int] = need("_C._len_torch_dispatch_stack")
_without_dispatch_modes = need("utils._python_dispatch._disable_current_modes")

push_mode: Callable[[Any], None] = need("_C._push_on_torch_function_stack")
_pop_mode: Callable[[], Any] = need("_C._pop_torch_function_stack")
_mode_count: Callable[[], int] = need("_C._len_torch_function_stack")
_mode_at: Callable[[int], Any] = need("_C._get_function_stack_at")
_has_storage: Callable[[torch.Tensor], bool] = need("_C._has_storage")
_use_count: Callable[[torch.Tensor], int] = need("Tensor._use_count")
_PLAIN_DISPATCH = need("_C._disabled_torch_dispatch_impl")
need("autograd._engine_run_backward")
need("_C._autograd._push_saved_tensors_default_hooks")

_get_hook = need("_C._dynamo.eval_frame.get_eval_frame_callback")
compiler_hook = private_old.with_own_reference(_get_hook)
"""Set while a compiled function runs, between its graphs too."""
LeafNode: Any = need("_C._functions.AccumulateGrad")
CustomNode: Any = need("autograd.function.BackwardCFunction")
OPERATOR_TYPES: tuple[type, ...] = (need("_ops.OperatorBase"), need("_ops.OpOverloadPacket"))
MODULE_CALL: CodeType = need("nn.Module._wrapped_call_impl").__code__
OPTIMIZER_STEP: CodeType = need("optim.Optimizer.profile_hook_step")(lambda: None).__code__

# Where to patch, as (owner, attribute).
ENGINE = (torch.autograd, "_engine_run_backward")
PUSH_SAVED_HOOKS = (torch._C._autograd, "_push_saved_tensors_default_hooks")
DDP_BROADCAST = (torch.distributed, "_broadcast_coalesced")
SCRIPT_TYPES = (torch._C.ScriptFunction, torch._C.ScriptMethod)
TRACERS = [
    (owner, name)
    for owner in (torch._C, torch._C.ScriptModule)
    for name in vars(owner)
    if name.startswith("_create_") and ("_from_trace" in name or "_by_tracing" in name)
]
ENGINE_OUTPUTS = "t_outputs"

version_of: Callable[[torch.Tensor], int] = operator.attrgetter("_version")
base_of: Callable[[torch.Tensor], torch.Tensor | None] = operator.attrgetter("_base")
storage_key: Callable[[torch.UntypedStorage], int] = operator.attrgetter("_cdata")
sequence_of: Callable[[Node], int] = operator.methodcaller("_sequence_nr")


def unobserved() -> AbstractContextManager[Any]:
    """Return a context in which our own work on a tensor reaches no mode and no subclass."""
    return _without_any_mode() if _dispatch_mode_count() else _without_functions()


@contextmanager
def _without_any_mode() -> Iterator[None]:
    with _without_functions(), _without_dispatch_modes():
        yield


@functools.cache
def check_nodes() -> None:
    """Check the private attributes of graph nodes, which only an instance has."""
    with unobserved(), torch.inference_mode(False), torch.enable_grad():
        node: Node = torch.ones(1, requires_grad=True, device="cpu").exp().grad_fn
        for name in ("_sequence_nr", "_input_metadata", "_saved_result", "_raw_saved_result"):
            if not hasattr(node, name):
                raise _missing(f"grad_fn.{name}")
        if not hasattr(readable(node._raw_saved_result), "data"):
            raise _missing("grad_fn._raw_saved_result.data")


def keep_from_compiler(function: Callable[..., Any], callees_too: bool = True) -> None:
    """Stop torch.compile from compiling a function of ours that runs in a compiled region."""
    try:
        private_old.skip_compiling(function, callees_too)
    except AttributeError as error:
        raise _missing(f"torch._C._dynamo.eval_frame.{error.name}") from None


def uncompiled(function: Function) -> Function:
    keep_from_compiler(function)
    return function


def remove_mode(mode: Any) -> int | None:
    """Take `mode` off this thread's stack. Return how many modes lay under it, if it was there."""
    count = _mode_count()
    if not count:
        return None
    top = _pop_mode()
    if top is mode:
        return count - 1
    depth = remove_mode(mode)
    push_mode(top)
    return depth


def modes() -> list[Any]:
    """Return this thread's stack of modes. One that is handling a call is not on it."""
    return [_mode_at(index) for index in range(_mode_count())]


def restore_mode(mode: Any, depth: int | None) -> None:
    if depth == _mode_count():
        push_mode(mode)
    elif depth is not None:
        above = [_pop_mode() for _ in range(_mode_count() - depth)]
        for other in (mode, *reversed(above)):
            push_mode(other)


def has_own_dispatch(tensor: torch.Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not _PLAIN_DISPATCH


def base_or_self(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """Return the storage, or None for a sparse, nested or wrapped tensor, which has several."""
    if has_own_dispatch(tensor) or not _has_storage(tensor) or tensor.is_nested:
        return None
    try:
        return tensor.untyped_storage()
    except RuntimeError:
        return None


def tensors_on(storage: torch.UntypedStorage) -> int:
    """Return how many tensors use the storage, also those that only a node or an array holds."""
    return private_old.storage_use_count(storage._cdata) - 1


def is_held_by_torch(tensor: torch.Tensor) -> bool:
    """Whether more than its Python object refers to the tensor, such as a node or a view."""
    return _use_count(tensor) > 1


def grad_fn_of(tensor: torch.Tensor) -> Node:
    """Return `grad_fn`, or None for a view whose node autograd refuses to rebuild."""
    try:
        return tensor.grad_fn
    except RuntimeError:
        return None


def shape_of(tensor: torch.Tensor) -> tuple[int, ...]:
    """Return the shape, also of a lazy module's parameter. A nested tensor has none."""
    return () if tensor.is_nested else tuple(torch.Tensor.size(tensor))


def known_version(tensor: torch.Tensor) -> int:
    """Return the version, or 0 for an inference tensor, which has none."""
    try:
        return tensor._version
    except RuntimeError:
        return 0


@functools.cache
def _slot_names(node_type: Any) -> tuple[str, ...]:
    prefix = "_raw_saved_"
    return tuple(name.removeprefix(prefix) for name in dir(node_type) if name.startswith(prefix))


def saved_slots(node: Node) -> list[tuple[str, Any, bool]]:
    """Return (slot, content, whether a hook packed it). A freed or empty slot has None."""
    slots: list[tuple[str, Any, bool]] = []
    for name in _slot_names(node.__class__):
        try:
            raw = getattr(node, "_raw_saved_" + name)
        except RuntimeError:
            slots.append((name, None, False))
            continue
        if isinstance(raw, tuple):
            slots += [_slot(f"{name}[{i}]", one) for i, one in enumerate(raw) if one is not None]
        elif raw is not None:
            slots.append(_slot(name, raw))
    return slots


def _slot(name: str, raw: Any) -> tuple[str, Any, bool]:
    slot = readable(raw)
    return name, slot.data, slot.unpack_hook is not None


def saved_number(node: Node, name: str) -> float | None:
    """Return a scalar that the node saved, such as the exponent of `x ** 2`."""
    number = None if name in _slot_names(node.__class__) else getattr(node, "_saved_" + name, None)
    return number if isinstance(number, int | float) else None


def kept_attributes(node: Node) -> list[tuple[str, torch.Tensor]]:
    """Return the tensors that a custom Function put on its `ctx`, where no version is checked."""
    attributes = vars(node).items() if isinstance(node, CustomNode) else ()
    return [(ATTRIBUTE + name, kept) for name, kept in attributes if isinstance(kept, torch.Tensor)]


def unpack_error(node: Node, slot: str) -> str:
    """Return the error that PyTorch would raise if backward asked for this slot now, if any."""
    name, _, index = slot.removesuffix("]").partition("[")
    if index:
        # An item of a list unpacks alone only on a recent torch, and only if it is no output.
        # The whole list names just its first stale item.
        items = operator.attrgetter("_raw_saved_" + name)
        alone = _error_of(lambda: readable(items(node)[int(index)]).unpack())
        if not alone or says_freed(alone) or parse_version_error(alone):
            return alone
    if not isinstance(node, CustomNode):
        return _error_of(lambda: getattr(node, "_saved_" + name))
    if getattr(node._forward_cls, "clear_saved_tensors_on_access", False):
        return ""
    return _error_of(lambda: node.saved_tensors)


def says_freed(error: str) -> bool:
    """Whether `unpack_error` means that backward has freed the slot."""
    return "backward through the graph a second time" in error


def _error_of(read: Callable[[], object]) -> str:
    try:
        read()
    except (RuntimeError, AttributeError) as error:
        return str(error)
    return ""


def output_of(node: Node) -> tuple[tuple[int, ...], torch.dtype, torch.device] | None:
    try:
        first = node._input_metadata[0]
        return tuple(first.shape), first.dtype, first.device
    except (RuntimeError, IndexError):
        return None


def outputs_of(node: Node) -> list[Any]:
    """Return the metadata of each tensor that the node's op made: `shape`, `dtype`, `device`."""
    return list(node._input_metadata)


def has_pure_backward(node: Node) -> bool:
    """Whether its formula is one of PyTorch's own, and only reads what the node saved.

    A library's recurrent kernel writes to the workspace that it saved.
    """
    is_generated = re.fullmatch(r"\w+Backward\d+", type(node).__name__) is not None
    return is_generated and not isinstance(node, CustomNode) and "Rnn" not in node.name()


def hides_saved_values(node: Node) -> bool:
    """Whether it is a CopySlices, which wraps an in-place op on a view and lists nothing saved."""
    return bool(node.name().endswith("CopySlices"))


def is_training_norm(node: Node) -> bool:
    """Whether it is a batch norm in training, which never reads the statistics that it saves."""
    return "BatchNorm" in node.name() and getattr(node, "_saved_training", True)


def members_of(module: torch.nn.Module) -> dict[str, Any]:
    """Return parameters, buffers, submodules and plain attributes, without running a property."""
    state = vars(module)
    members = {name: value for name, value in state.items() if not name.startswith("_")}
    for table in ("_parameters", "_buffers", "_modules"):
        if table in state:
            members.update(state[table].items())
    return members


def kernel_of(operator: Any) -> Callable[..., Any] | None:
    """Return the function that a `torch.ops` object calls after its checks."""
    return getattr(operator, "_op", None)


def is_compiled(code: CodeType) -> bool:
    """Whether torch.compile made the code. It keeps the user's file name, but not their lines."""
    return any(name.startswith(("__compiled_fn", "__resume_at")) for name in code.co_names)


def compiled_graphs() -> int:
    """Return how many graphs torch.compile has made in this process."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(counters.get("stats", {}).get("unique_graphs", 0))


def enters_compiled_graph(code: CodeType) -> bool:
    return code.co_filename.endswith(_EVAL_FRAME)


def reduced_parameters(ddp: Any) -> int:
    """Return for how many parameters a DistributedDataParallel waits."""
    return int(ddp._get_ddp_logging_data()["num_parameter_tensors"])


def unfinished_reduction(ddp: Any) -> str:
    """Return a DistributedDataParallel's error if it still waits for a gradient, or else ""."""
    try:
        ddp._check_reducer_finalized()
    except RuntimeError as error:
        return str(error)
    return ""


def is_checkpoint_call(code: CodeType) -> bool:
    return code.co_name == "checkpoint" and code.co_filename.endswith(_CHECKPOINT)


def hooked_optimizers() -> list[type]:
    """Return torch's own classes whose `step` torch has wrapped, as it does at first use."""
    classes = (value for value in vars(torch.optim).values() if isinstance(value, type))
    return [cls for cls in classes if getattr(vars(cls).get("step"), "hooked", False)]


def rejected_group(frames: list[FrameType]) -> list[torch.Tensor]:
    """Return the tensors of the group for which `add_param_group` raised in these frames."""
    calls = [frame.f_locals for frame in frames if frame.f_code.co_name == "add_param_group"]
    group = calls[-1].get("param_group", {}) if calls else {}
    return [one for one in group.get("params", ()) if isinstance(one, torch.Tensor)]


def has_step_hooks(optimizer: torch.optim.Optimizer) -> bool:
    return bool(optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)
