"""Requirements and tests on an `Arbitrary`, which no region of sizes can record."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sizesolver.algebra.expr import Reach
from sizesolver.algebra.logic import Truth, negate
from sizesolver.frontends.python import frames
from sizesolver.ir.context import Restart
from sizesolver.solver import arbitrary

if TYPE_CHECKING:
    from sizesolver.frontends.python.run import Run

_MOST_FACTS = 12  # on one path


def needs_of_sizes(run: Run, condition: Any, values: Any) -> tuple[Truth, Any, bool]:
    """What `condition` asks at the ends that come up, `values` there, and if they always do."""
    is_plain = not (run.holds(condition) or run.facts or frames.inside_try())
    found = arbitrary.at_ends(condition, values) if is_plain else None
    if found is None or not run.narrowed(found[0]):
        return True, (), True
    return *found, all(each.reach is Reach.ALL for each in arbitrary.arbitraries_in(condition))


def branch(run: Run, condition: Any) -> bool:
    """Where the test is open, follow both outcomes for all sizes, as for one on the data."""
    for facts in dict.fromkeys([(), run.facts]):
        run.choices += bool(facts)
        for outcome, side in ((True, condition), (False, negate(condition))):
            if arbitrary.always(run.region, side, facts):
                return outcome
    if len(run.facts) >= _MOST_FACTS:
        raise run.untraceable("the code keeps testing a loop's index or the data")
    if run.lessons.learns_that_a_helper_forks():
        raise Restart
    run.lessons.data_test, run.after_data_test = run.site(""), False
    if not arbitrary.follows_from_sizes(condition):
        fails = run.take_chance(2, drawn=False)
    elif (guessed := run.guess(2)) is not None:  # at some sizes, only one side comes about
        fails = guessed
    else:
        raise run.untraceable("the code tests a loop's index or a value made from sizes")
    fact: Any = negate(condition) if fails else condition
    run.facts += (fact,)
    return not fails
