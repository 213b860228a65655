"""Rewrites a program with misleading names and other spellings. Lines and results stay the same."""

import ast
import builtins
import random
import re

import libcst as cst
import libcst.matchers as m
import numpy as np
import torch

# What a tool might take for a target, a loss, a mask, a library, a scheduler or a reset.
MISLEADING = (
    *("tgt_vocab", "T", "M", "advantage", "old_policy", "teacher", "loss_total", "mask", "scaler"),
    *("env", "sched", "memory_bank", "reset_all", "init_state", "quantised", "LSTM", "fake"),
    *("grade", "grad_scale", "data_in", "dataset", "step_size", "stepper", "backward_pass"),
)
_LIBRARIES = {"torch": "th", "nn": "layers", "F": "fn", "np": "numeric"}
_FUNCTIONS = {"exp", "log", "sqrt", "sigmoid", "tanh", "relu"}
_IN_PLACE = {
    cst.AddAssign: "add_",
    cst.SubtractAssign: "sub_",
    cst.MultiplyAssign: "mul_",
    cst.DivideAssign: "div_",
}
_OWNERS = (torch, torch.Tensor, torch.nn, torch.nn.functional, torch.nn.init, np, np.ndarray, dict)
_THEIR_ATTRIBUTES = {name for one in (*_OWNERS, list, torch.nn.Linear(1, 1)) for name in dir(one)}
_THEIR_ATTRIBUTES |= {"step", "sample", "rsample", "log_prob", "jvp", "setup_context", "state"}


def new_names(texts, seed):
    """Map the names that these versions of one program bind, and are free to change."""
    texts = list(texts)
    bound, fixed, used, own, attributes = set(), set(dir(builtins)) | {"self"}, set(), set(), set()
    for tree in map(cst.parse_module, texts):
        for node in m.findall(tree, m.AssignTarget() | m.For() | m.CompFor()):
            bound |= {name.value for name in m.findall(node.target, m.Name())}
            own |= {one.attr.value for one in m.findall(node.target, m.Attribute(m.Name("self")))}
        bound |= {one.name.value for one in m.findall(tree, m.Param())}
        own |= {one.name.value for one in m.findall(tree, m.FunctionDef() | m.ClassDef())}
        attributes |= {one.attr.value for one in m.findall(tree, m.Attribute())}
        fixed |= {one.keyword.value for one in m.findall(tree, m.Arg(keyword=m.Name()))}
        for node in m.findall(tree, m.SimpleString() | m.Import() | m.ImportFrom()):
            fixed |= set(re.findall(r"\w+", tree.code_for_node(node)))
        used |= {one.value for one in m.findall(tree, m.Name())}
    fixed |= (attributes - own) | ((attributes | own) & _THEIR_ATTRIBUTES)
    names = sorted(name for name in (bound | own) - fixed if not name.startswith("_"))
    random.Random(seed).shuffle(names)
    words = random.Random(seed).sample(MISLEADING, len(MISLEADING))
    pool = (f"{word}{number or ''}" for number in range(99) for word in words)
    unused = (name for name in pool if name not in used)
    homes, renamed, taken = _homes(texts), {}, {}
    for name in names:  # the local variables of different functions get the same names
        home = homes.get(name)
        twins = (new for new, others in taken.items() if home and home.isdisjoint(others))
        renamed[name] = next(twins, None) or next(unused)
        if home:
            taken[renamed[name]] = taken.get(renamed[name], set()) | home
    return renamed


def _homes(texts):
    """Map each name that occurs only as a variable in functions to those functions' names."""
    homes, elsewhere = {}, set()
    for tree in map(ast.parse, texts):
        tops = [n for one in tree.body for n in (one.body if type(one) is ast.ClassDef else [one])]
        for top in tops:
            for node in ast.walk(top):
                name = getattr(node, "id", None) or getattr(node, "arg", None)
                if name and isinstance(top, ast.FunctionDef):
                    homes.setdefault(name, set()).add(top.name)
                elsewhere |= {getattr(node, "attr", None), getattr(node, "name", None)}
                elsewhere |= set() if isinstance(top, ast.FunctionDef) else {name}
        elsewhere |= {one.name for one in tree.body if isinstance(one, ast.ClassDef)}
    return {name: home for name, home in homes.items() if name not in elsewhere}


def respelled(text, names, write_lines=()):
    """Rename, import under other aliases, and call functions in place of methods and operators.

    `x += y` becomes `x.add_(y)` only on `write_lines`, where `x` is known to be a tensor.
    """
    wrapper = cst.MetadataWrapper(cst.parse_module(text))
    return wrapper.visit(_Respeller(names, write_lines)).code


class _Respeller(cst.CSTTransformer):
    METADATA_DEPENDENCIES = (cst.metadata.PositionProvider,)

    def __init__(self, names, write_lines):
        self.names, self.write_lines = {**names, **_LIBRARIES}, write_lines

    def visit_Import(self, node):
        return False

    visit_ImportFrom = visit_Import

    def leave_Import(self, node, updated):
        return updated.with_changes(names=[self._aliased(one) for one in updated.names])

    leave_ImportFrom = leave_Import

    def _aliased(self, alias):
        name = _LIBRARIES.get(alias.evaluated_alias or alias.evaluated_name)
        return alias.with_changes(asname=cst.AsName(cst.Name(name))) if name else alias

    def leave_Name(self, node, updated):
        return updated.with_changes(value=self.names.get(node.value, node.value))

    def leave_Attribute(self, node, updated):
        return updated.with_changes(attr=node.attr) if node.attr.value in _LIBRARIES else updated

    def leave_Call(self, node, updated):
        if not m.matches(node.func, m.Attribute(value=~m.Name("self"))):
            return updated
        method, subject = node.func.attr.value, cst.Arg(updated.func.value)
        if any(argument.keyword is None for argument in node.args):
            return updated
        if method not in (*_FUNCTIONS, "backward"):
            return updated
        function = "th.autograd.backward" if method == "backward" else f"th.{method}"
        return updated.with_changes(
            func=cst.parse_expression(function), args=[subject, *updated.args]
        )

    def leave_AugAssign(self, node, updated):
        line = self.get_metadata(cst.metadata.PositionProvider, node).start.line
        method = _IN_PLACE.get(type(node.operator))
        if line not in self.write_lines or method is None:
            return updated
        function = cst.Attribute(updated.target, cst.Name(method))
        return cst.Expr(cst.Call(function, [cst.Arg(updated.value)]))
