"""Turns a parsed filter into a function of a batch.

A comparison holds if any instance of the field meets it, `!=` if all differ, and none holds for an absent field.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from lark import Token, Tree

from ibdissect.capture.batch import Ints, Mask
from ibdissect.dissect.dissection import Dissection
from ibdissect.dissect.frame import FRAME
from ibdissect.dissect.text import bare
from ibdissect.dissect.values import dtype_of
from ibdissect.errors import FilterError
from ibdissect.filter.operands import Operand, is_literal, layers_named, literal, operand, ranges, text_of
from ibdissect.filter.syntax import Node, parse, position

Filter = Callable[[Dissection], Mask]
"""One truth for each frame of the batch."""
Check = Callable[[pl.Series], pl.Series]

MAX_NESTING = 100
_JOINS = {"any": np.logical_or, "either": np.logical_xor, "all": np.logical_and}
_SPELLINGS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "~": "matches"}
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
# By relation: whether an instance passes by differing, and whether every instance must pass.
_EQUALITIES = {"==": (False, False), "!=": (True, True), "===": (False, True), "!==": (True, False)}


def compile_filter(text: str) -> Filter:
    tree = parse(text)
    level = [tree]
    for _ in range(MAX_NESTING):
        level = [child for node in level if isinstance(node, Tree) for child in node.children]
    if level:
        raise FilterError(f"nested deeper than the limit of {MAX_NESTING}", 1)
    return _test(tree)


def _test(node: Node) -> Filter:
    if isinstance(node, Token) or node.data in ("mask", "slice"):
        return _exists(node)
    if node.data in _JOINS:
        join, tests = _JOINS[node.data], [_test(child) for child in node.children]
        return lambda dissection: functools.reduce(join, (test(dissection) for test in tests))
    if node.data == "negated":
        test = _test(node.children[0])
        return lambda dissection: ~test(dissection)
    if node.data == "comparison":
        left, relation, right = node.children
        word = str(_tokens(relation)[0]).lower()
        return _comparison(left, _SPELLINGS.get(word, word), right)
    subject, items = operand(node.children[0]), node.children[1]
    assert isinstance(items, Tree)
    members = [each for ends in map(_tokens, items.children) for each in ranges(subject, ends[0], ends[-1])]
    return _equality(subject, _within(subject, members), "==" if node.data == "member" else "!=")


def _tokens(node: Node) -> list[Token]:
    return [node] if isinstance(node, Token) else [child for child in node.children if isinstance(child, Token)]


def _frames(dissection: Dissection, *frames: Ints) -> Mask:
    mask = np.zeros(len(dissection.batch), bool)
    for each in frames:
        mask[each] = True
    return mask


def _exists(node: Node) -> Filter:
    if str(node).lower() == "roce":
        return compile_filter('frame.protocol contains "RoCE"')
    if layers := layers_named(node):
        if FRAME in layers:
            return lambda dissection: _frames(dissection, dissection.frames)
        return lambda dissection: _frames(dissection, *(table.frame for table in dissection.tables(*layers)))
    subject = operand(node)
    is_masked = isinstance(node, Tree) and node.data == "mask"
    # Every frame has `frame.truncated`, so by itself the name can only be asking for its value.
    if is_masked or subject.member is FRAME.fields["truncated"]:
        return _quantified(subject, lambda values: values != 0)
    return lambda dissection: _frames(dissection, subject.read(dissection).frame)


def _quantified(subject: Operand, check: Check, every: bool = False) -> Filter:
    def test(dissection: Dissection) -> Mask:
        frame, values = subject.read(dissection)
        return _verdict(dissection, frame, check(values).to_numpy() if len(frame) else np.zeros(0, bool), every)

    return test


def _verdict(dissection: Dissection, frame: Ints, passes: Mask, every: bool) -> Mask:
    some = _frames(dissection, frame[passes])
    return some & ~_frames(dissection, frame[~passes]) if every else some


def _within(subject: Operand, bounds: list[tuple[Any, Any]]) -> Check:
    singles = subject.constant(*(low for low, high in bounds if low == high))
    spans = [(subject.constant(low), subject.constant(high)) for low, high in bounds if low != high]

    def check(values: pl.Series) -> pl.Series:
        matches = values == singles if len(singles) == 1 else values.is_in(singles.implode())
        return functools.reduce(operator.or_, ((values >= low) & (values <= high) for low, high in spans), matches)

    return check


def _equality(subject: Operand, is_equal: Check, relation: str) -> Filter:
    differs, every = _EQUALITIES[relation]
    return _quantified(subject, (lambda values: ~is_equal(values)) if differs else is_equal, every)


def _comparison(left: Node, relation: str, right: Node) -> Filter:
    if (
        is_literal(left)
        and not layers_named(left)
        and not is_literal(right)
        and relation not in ("contains", "matches")
    ):
        left, relation, right = right, _MIRRORED.get(relation, relation), left
    subject = operand(left)
    if not is_literal(right):
        return _between_fields(subject, relation, operand(right), position(right))
    assert isinstance(right, Token)
    if relation in _EQUALITIES:
        return _equality(subject, _within(subject, ranges(subject, right, right)), relation)
    if relation in _ORDERINGS:
        bound = subject.constant(literal(subject, right))
        return _quantified(subject, lambda values: _ORDERINGS[relation](values, bound))
    return _quantified(subject, (_contains if relation == "contains" else _matches)(subject, right))


def _as_text(subject: Operand, token: Token) -> Check:
    member = subject.member
    if member.kind in ("string", "word"):
        return lambda values: bare(member, values)
    if dtype_of(member) == pl.Binary:
        return lambda values: pl.Series([each.decode("latin-1") for each in values.to_list()], dtype=pl.String)
    raise FilterError(f"only text and bytes can be searched, and {subject.name} is neither", position(token))


def _contains(subject: Operand, token: Token) -> Check:
    if dtype_of(subject.member) == pl.Binary:
        needle = literal(subject, token)
        return lambda values: values.bin.contains(needle)
    as_text = _as_text(subject, token)
    text = literal(subject, token) if subject.member.kind == "string" else text_of(token)
    return lambda values: as_text(values).str.contains(text, literal=True)


def _matches(subject: Operand, token: Token) -> Check:
    as_text, pattern = _as_text(subject, token), "(?i)" + text_of(token).replace("\\\\", "\\")
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.ComputeError:
        raise FilterError("this is not a regular expression", position(token)) from None
    return lambda values: as_text(values).str.contains(pattern)


def _between_fields(left: Operand, relation: str, right: Operand, column: int) -> Filter:
    dtypes = dtype_of(left.member), dtype_of(right.member)
    are_numbers = all(dtype.is_unsigned_integer() for dtype in dtypes)
    if relation in ("contains", "matches") or not (are_numbers or dtypes[0] == dtypes[1]):
        raise FilterError(f"{left.name} {relation} {right.name} cannot be tested", column)
    differs, every = _EQUALITIES.get(relation, (False, False))
    compare = _ORDERINGS.get(relation, operator.ne if differs else operator.eq)

    def test(dissection: Dissection) -> Mask:
        first, second = (
            pl.DataFrame({"frame": frame, "value": values.cast(pl.UInt128) if are_numbers else values})
            for frame, values in (left.read(dissection), right.read(dissection))
        )
        pairs = first.join(second, on="frame")
        return _verdict(
            dissection, pairs["frame"].to_numpy(), compare(pairs["value"], pairs["value_right"]).to_numpy(), every
        )

    return test
