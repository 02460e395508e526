"""Random size arithmetic, as programs that run on plain ints and on expressions alike."""

import operator

from hypothesis import strategies as st

from sizesolver.algebra.expr import Symbol
from sizesolver.algebra.logic import all_of, any_of, at_least, either, eq, ne


def _least(a, b):
    return either(at_least(b, a), a, b)


def terms(names, *, products=False):
    leaves = st.sampled_from(names) | st.sampled_from(names) | st.integers(-4, 12)
    binary = [operator.add, operator.sub, _least, *[operator.mul] * (2 * products)]
    by_number = st.sampled_from([operator.floordiv, operator.floordiv, operator.mod, operator.mul])
    return st.recursive(
        leaves,
        lambda inner: (
            st.tuples(st.sampled_from(binary), inner, inner)
            | st.tuples(by_number, inner, st.sampled_from([2, 2, 3, 4, 6, 7, 8, -2, -3]))
        ),
        max_leaves=5,
    )


def conditions(names, *, products=False):
    term = terms(names, products=products)
    comparison = st.tuples(st.sampled_from([eq, ne, at_least]), term, term)
    return comparison | st.tuples(st.sampled_from([all_of, any_of]), comparison, comparison)


def run(program, values):
    if isinstance(program, tuple):
        return program[0](*[run(part, values) for part in program[1:]])
    return values.get(program, program)


def symbolic(program):
    return run(program, {name: Symbol(name) for name in "HW"})
