"""Replaces a formula by the function of PyTorch's that computes it without an infinity."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from gradblame.repair.cst import def_use, patches
from gradblame.repair.cst.code import Code, Node
from gradblame.repair.cst.nodes import Expr, atom_text, name_of, text_after, torch_name
from gradblame.repair.fault import Fault
from gradblame.repair.patterns.formulas import Formula, formula, number
from gradblame.repair.proposal import PROGRAMS_OWN, Proposal
from gradblame.text import listed

_Form = tuple[str, str]
"""A function's name, and the text of a call of it."""


def propose(fault: Fault) -> Iterator[Proposal]:
    """The guilty op may be the formula's first, as an `exp` is, so later lines are read too."""
    code = fault.code
    for statement in def_use.users(code, fault.blame.node)[:4]:
        forms: dict[Node, _Form] = {}
        for node in code.find(statement, cst.Call, cst.BinaryOperation):
            if not any(code.holds(one, node) for one in forms) and (form := _stable(code, node)):
                forms[node] = form
        if forms:
            names = listed(f"`{name}`" for name, _ in forms.values())
            changes = [p for node in forms for p in patches.replace(code, node, forms[node][1])]
            title = f"Compute {code.quote(next(iter(forms)))} with {names}"
            yield Proposal(title, changes, PROGRAMS_OWN)


def _stable(code: Code, node: Node) -> _Form | None:
    outer = formula(code, node)
    if not outer.operands:
        return None
    if outer.name == "log":
        return _logarithm(code, outer.operands[0])
    if outer.name == "log1p" and (exponent := _exponent(code, outer.operands[0])):
        return _functional(code, "softplus", exponent, code.text(exponent))
    if outer.name == "div" and len(outer.operands) == 2:
        return _quotient(code, *outer.operands)
    is_root = outer.name == "pow" and number(outer.operands[-1]) == 0.5
    return _root(code, outer.operands[0]) if is_root or outer.name == "sqrt" else None


def _logarithm(code: Code, argument: Expr) -> _Form | None:
    inner = formula(code, argument)
    if isinstance(inner.node, cst.Subscript) and (whole := _logarithm(code, inner.node.value)):
        return whole[0], whole[1] + text_after(code, inner.node, inner.node.value)
    if not inner.operands:
        return None
    first = inner.operands[0]
    if inner.name == "gather" and (whole := _logarithm(code, first)):
        return whole[0], f"{whole[1]}.gather({_other_arguments(code, inner)})"
    if inner.name == "softmax" and (dim := inner.option(code, "dim", 1)):
        return "log_softmax", f"{atom_text(code, first)}.log_softmax({dim})"
    if inner.name == "sigmoid":
        return _functional(code, "logsigmoid", first, code.text(first))
    if inner.name == "sub" and number(first) == 1:
        rest = formula(code, inner.operands[1])
        if rest.name == "sigmoid":
            return _functional(code, "logsigmoid", first, f"-{atom_text(code, rest.operands[0])}")
    if exponent := _one_plus_exp(code, argument):
        return _functional(code, "softplus", exponent, code.text(exponent))
    if inner.name == "sum" and (exponent := _exponent(code, first)):
        rest_text = _other_arguments(code, inner)
        call = f"logsumexp({rest_text})" if rest_text else "flatten().logsumexp(0)"
        return "logsumexp", f"{atom_text(code, exponent)}.{call}"
    return None


def _quotient(code: Code, top: Expr, bottom: Expr) -> _Form | None:
    above, below = _exponent(code, top), _one_plus_exp(code, bottom)
    if below and above and code.text(above) == code.text(below):
        return "sigmoid", f"{atom_text(code, below)}.sigmoid()"
    if below and number(top) == 1:
        negated = formula(code, below)
        plain = negated.operands[0] if negated.name == "neg" else None
        argument = code.text(plain) if plain else f"-{atom_text(code, below)}"
        return "sigmoid", f"{torch_name(code, top)}.sigmoid({argument})"
    total = formula(code, bottom)
    if total.name == "unsqueeze":
        total = formula(code, total.operands[0])
    summed = _exponent(code, total.operands[0]) if total.name == "sum" else None
    if above and summed and code.text(above) == code.text(summed):
        scores, dim = atom_text(code, above), total.option(code, "dim", 1)
        whole = f"flatten().softmax(0).view_as({scores})"
        return "softmax", f"{scores}.{f'softmax({dim})' if dim else whole}"
    return None


def _root(code: Code, argument: Expr) -> _Form | None:
    """The norm's derivative at 0 is defined as 0, and the root's is infinite."""
    total = formula(code, argument)
    term = formula(code, total.operands[0]) if total.name == "sum" else None
    if term is None or not term.operands:
        return None
    first, last = term.operands[0], term.operands[-1]
    is_product = term.name == "mul" and code.text(first) == code.text(last)
    if not (term.name == "square" or is_product or (term.name == "pow" and number(last) == 2)):
        return None
    options = {"dim": total.option(code, "dim", 1), "keepdim": total.option(code, "keepdim", 2)}
    if _other_arguments(code, total) and not options["dim"]:
        return None
    given = [code.text(first), *(f"{name}={text}" for name, text in options.items() if text)]
    return "vector_norm", f"{torch_name(code, first)}.linalg.vector_norm({', '.join(given)})"


def _exponent(code: Code, node: Expr) -> Expr | None:
    found = formula(code, node)
    return found.operands[0] if found.name == "exp" and found.operands else None


def _one_plus_exp(code: Code, node: Expr) -> Expr | None:
    total = formula(code, node)
    others = [one for one in total.operands if number(one) != 1]
    is_one_plus = total.name == "add" and len(total.operands) == 2 and len(others) == 1
    return _exponent(code, others[0]) if is_one_plus else None


def _functional(code: Code, name: str, near: Node, argument: str) -> _Form:
    return name, f"{name_of(code, near, 'torch.nn.functional')}.{name}({argument})"


def _other_arguments(code: Code, call: Formula) -> str:
    given = call.node.args if isinstance(call.node, cst.Call) else ()
    rest = (one for one in given if one.value is not call.operands[0])
    return ", ".join(code.text(one) for one in rest)
