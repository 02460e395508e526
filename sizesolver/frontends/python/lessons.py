"""What all passes through one model share: the options, and what earlier ones have shown."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, field, replace

from sizesolver.algebra.expr import Symbol
from sizesolver.frontends.python import frames, habits
from sizesolver.frontends.python.guesses import Guesses
from sizesolver.frontends.python.subject import Subject
from sizesolver.ir.context import Restart, Signal, Untraceable
from sizesolver.ir.records import Dims, Site, Source

_MOST_FIRST_TURNS = 4


@dataclass(eq=False)
class Lessons:
    subject: Subject
    _: KW_ONLY
    watch: Collection[str] = ()  # the modules whose results are kept
    record: bool = False  # keep those of all modules, and every op
    keep_formulas: bool = False  # show the model formulas even where only one value is left
    merge: bool = True  # False keeps paths apart to the end
    keeps_ties: bool = False  # and so does a result that may share another tensor's memory
    generalises: bool = False  # follow all turns of a loop at once, and all counts in the data
    limited: bool = False
    unlimited: frozenset[str] = frozenset()  # the names that a limited trace may not pin
    pins_keys: bool = False  # sizes in keys and text become plain numbers
    real_factories: Site | None = None  # where values made from sizes are read
    data_test: Site | None = None
    data_tests_disagree: bool = False
    guesses: Guesses = field(default_factory=Guesses)
    guesses_differ: bool = False
    logarithm: Site | None = None  # where one was followed value by value
    has_generalised: bool = False
    count_matters_at: Source | None = None  # the line that not every count was shown to pass
    first_turns: dict[Site, int] = field(default_factory=dict)  # before a loop's shapes settle
    looping_code: set[tuple[str, str]] = field(default_factory=set)  # by file and name
    forking_code: set[tuple[str, str]] = field(default_factory=set)  # whose paths are joined

    @property
    def may_guess(self) -> bool:
        """Not where anyone asks what happens on the way, which the outcomes need not share."""
        return self.merge and not (self.guesses_differ or self.record or self.watch)

    def give_up_short_cut(self, source: Source | None = None) -> bool:
        """After a trace that has come to nothing at `source`. False if it has taken none."""
        if self.guesses.any_made:  # no real run need take the path that failed
            self.guesses, self.guesses_differ = Guesses(), True
        elif self.has_generalised:
            # Plain numbers and made-up data get further than a proof. What it taught is dropped.
            self.generalises = self.has_generalised = self.data_tests_disagree = False
            self.real_factories, self.data_test, self.count_matters_at = None, None, source
        else:
            return False
        return True

    def learns_that_a_helper_forks(self) -> bool:
        """A function such as `batched_nms` takes several paths to one kind of result."""
        code, caller = frames.helper_in_progress() or (None, None)
        if code is None or caller is None or frames.name_of(code) in self.forking_code:
            return False
        if habits.only_checks(code):  # the paths that it parts end in it
            return False
        self.forking_code.add(frames.name_of(code))
        self.subject.swaps.request(caller)
        return True

    def unroll_further(self, loop: Site) -> Signal:
        """The signal to raise where a turn of `loop` is not like the one before."""
        # A second loop tends to take as long to settle as the first, whose caches it may share.
        settled = [turns for turns in self.first_turns.values() if turns <= _MOST_FIRST_TURNS]
        self.first_turns[loop] = self.first_turns.get(loop, max(settled, default=2) - 1) + 1
        is_hopeless = self.first_turns[loop] > _MOST_FIRST_TURNS
        return Untraceable(f"each turn of a loop differs, at {loop}") if is_hopeless else Restart()

    def use_integer_input(self, dims: Dims) -> None:
        """Start again with token ids in the input most like `dims`, if the user gave no dtype."""
        specs = list(self.subject.specs)
        written = tuple(dim.name if isinstance(dim, Symbol) else dim for dim in dims)
        if untyped := [spec for spec in specs if spec.dtype is None and not spec.is_number]:
            likest = min(untyped, key=lambda spec: (spec.dims != written, len(spec.dims)))
            specs[specs.index(likest)] = replace(likest, dtype="int64")
            self.subject.specs = tuple(specs)
            raise Restart
