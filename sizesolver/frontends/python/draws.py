"""Random draws. They come from private generators, and a trace follows each way they can fall."""

from __future__ import annotations

import copy
import math
import operator
import pickle
import random
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch

from sizesolver.frontends.python.numbers import Scalar
from sizesolver.frontends.python.running import current
from sizesolver.ir.context import active
from sizesolver.ir.tensor import UNKNOWN_ORIGIN, new_tensor

TRIALS = 48  # real runs at one size, where no trace has followed the draws
FEWEST_TRIALS = 12  # at a size that would else stay undecided
GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)
GLOBAL_GENERATORS = (random.random.__self__, np.random.rand.__self__, torch.default_generator)  # type: ignore[attr-defined]
METHOD_NAMES = frozenset(name for kind in GENERATORS for name in dir(kind) if name[0] != "_")

_EXTREMES = (None, 0.0, 1 - 2**-20)
_SEEDING = {"seed", "manual_seed"}
_SAVING, _RESTORING = {"getstate", "get_state"}, {"setstate", "set_state"}
_FRACTIONS = {"random", "rand", "random_sample"}
_NUMPY_SOURCES = (np.random.SeedSequence, *np.random.BitGenerator.__subclasses__())
_MAKERS = {id(make) for make in (*GENERATORS, *_NUMPY_SOURCES, np.random.default_rng)}
_ALIASES = {
    id(np.random.seed): GLOBAL_GENERATORS[1].seed,
    id(np.random.sample): np.random.random_sample,
    id(np.random.ranf): np.random.random_sample,
}

drawing: ContextVar[Draws | None] = ContextVar("sizesolver_draws", default=None)


class Draws:
    """The generators of one pass. Most trials make some draws fall at the ends of their ranges."""

    def __init__(self, trial: int = 0) -> None:
        self.trial = trial
        self.made = False  # a draw that could have fallen otherwise, and that Python code sees
        self.missed = False  # one came from a shared generator, by a way that is not followed
        self.count = 0  # of torch's
        self._seeded_states: list[Any] = []
        self._twins: dict[int, tuple[Any, Any]] = {}
        self._seeded: set[int] = set()  # by the model itself, so that their draws are no chance

    def extreme(self) -> float | None:
        """How far through its range the next draw is to fall; None leaves that to chance."""
        if self.trial < len(_EXTREMES):
            return _EXTREMES[self.trial]
        return self._mixer.choice(_EXTREMES) if self.trial % 3 else None

    @cached_property
    def _mixer(self) -> random.Random:
        return random.Random(self.trial)

    def twin(self, generator: Any) -> Any:
        if _identity(generator) not in self._twins:
            twin = reseeded(_blank(generator), self.trial + TRIALS * len(self._twins))
            self._twins[_identity(generator)] = self._twins[_identity(twin)] = twin, generator
        return self._twins[_identity(generator)][0]

    def is_chance(self, generator: Any) -> bool:
        """Whether the model has left it unseeded; None is torch's default one."""
        return _identity(self.twin(generator or torch.default_generator)) not in self._seeded

    def seeded_states(self) -> list[Any]:
        """Of the generators that the model has seeded, whose next draws these decide."""
        twins = [twin for twin, _ in self._twins.values() if _identity(twin) in self._seeded]
        return [state_of(t) if isinstance(t, torch.Generator) else pickle.dumps(t) for t in twins]

    def new_generator(self, make: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        made = make(*args, **kwargs)
        seed = next((value for value in (*args, *kwargs.values()) if value is not None), None)
        inherits = isinstance(seed, GENERATORS) or type(seed) in _NUMPY_SOURCES
        seeded = _identity(seed) in self._seeded if inherits else seed is not None
        if seeded or make is torch.Generator:
            self._twins[_identity(made)] = made, made
            self._seeded.add(_identity(made))
        return made

    def call(self, generator: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        twin = self.twin(generator)
        if name in _SAVING:
            state = getattr(twin, name)(*args, **kwargs)
            self._seeded_states += [] if self.is_chance(twin) else [state]
            return state
        if name in _SEEDING | _RESTORING:
            given = next(iter((*args, *kwargs.values())), None)
            known = name in _SEEDING or any(given is state for state in self._seeded_states)
            by_chance = given is None or not known
            (self._seeded.discard if by_chance else self._seeded.add)(_identity(twin))
        elif name != "initial_seed" and self.is_chance(twin):
            self.made = True
            if active.get() is not None:
                return _followed(twin, name, args, kwargs, current().choose_draw, _fraction)
            if (at := self.extreme()) is not None:
                return _followed(twin, name, args, kwargs, lambda n: int(n * at), lambda: at)
        return getattr(twin, name)(*args, **kwargs)


def stand_in_for(function: Any) -> Callable[..., Any] | None:
    draws = drawing.get()
    if draws is None:
        return None
    if id(function) in _MAKERS:
        return partial(draws.new_generator, function)
    if type(function) is partial and (inner := stand_in_for(function.func)):
        return partial(inner, *function.args, **function.keywords)
    if function is torch.manual_seed or function is torch.random.manual_seed:
        function = torch.default_generator.manual_seed
    function = _ALIASES.get(id(function), function)
    return partial(draws.call, function.__self__, function.__name__) if is_draw(function) else None


def is_draw(function: Any) -> bool:
    """Whether this is a bound method of a generator."""
    bound = type(function) in (type(random.random), type(random.randint))
    return bound and isinstance(function.__self__, GENERATORS) and function.__name__ in METHOD_NAMES


def is_source(value: Any) -> bool:
    """Whether code that names `value` can draw from it, or seed it."""
    value = value.func if type(value) is partial else value
    named = value is random or value is np.random or id(value) in _MAKERS or id(value) in _ALIASES
    return named or issubclass(type(value), GENERATORS) or is_draw(value)


def _identity(generator: Any) -> int:
    return int(getattr(generator, "_cdata", id(generator)))  # torch wraps one in several objects


def _blank(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return torch.Generator()
    return random.Random() if isinstance(generator, random.Random) else copy.deepcopy(generator)


def reseeded(generator: Any, seed: int) -> Any:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state  # type: ignore[call-arg]
    else:
        (generator.manual_seed if isinstance(generator, torch.Generator) else generator.seed)(seed)
    return generator


def state_of(generator: Any) -> Any:
    """Equal for equal states; `restore` takes it."""
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, torch.Generator):
        return generator.get_state().numpy().tobytes()
    if isinstance(generator, np.random.Generator):
        return _with_lists(generator.bit_generator.state)
    return _with_lists(generator.get_state(legacy=False))


def _with_lists(state: Any) -> Any:
    """In place of numpy's arrays, which have no plain equality."""
    if isinstance(state, np.ndarray):
        return state.tolist()
    return {key: _with_lists(part) for key, part in state.items()} if type(state) is dict else state


def restore(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, torch.Generator):
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)


def _followed(
    generator: Any,
    name: str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    pick: Callable[[int], int],
    fraction: Callable[[], Any],
) -> Any:
    """One draw, from a `pick` among so many values or a `fraction` between 0 and 1."""
    tracing = active.get() is not None
    if tracing and any(isinstance(value, Scalar) for value in (*args, *kwargs.values())):
        raise current().untraceable("the range of a random draw depends on a size")
    real = getattr(generator, name)(*args, **kwargs)  # it raises as the model's own call would
    given = [*args, *[kwargs[key] for key in ("a", "low", "b", "high") if key in kwargs]]
    plain = len(given) == len(args) + len(kwargs) and not isinstance(real, np.ndarray)
    if plain and name in _FRACTIONS:
        return fraction()
    if plain and name == "uniform" and len(given) in (0, 2):
        low, high = given or (0.0, 1.0)
        return fraction() * (high - low) + low
    values = _values(generator, name, given) if plain else _weighted(name, args, kwargs)
    if values is not None:
        return values[pick(len(values))]
    if tracing and isinstance(real, float):
        return _number()
    if tracing:
        raise current().untraceable(f"{name} draws random values that are not followed")
    return real


def _values(generator: Any, name: str, given: list[Any]) -> Any:
    """All that a draw of one item can give."""
    if name == "choice" and len(given) == 1:
        return range(given[0]) if isinstance(given[0], int | np.integer) else given[0]
    if not isinstance(generator, random.Random):
        return range(*given) if name in ("randint", "integers") and len(given) <= 2 else None
    if name == "choices":
        return _weighted(name, tuple(given), {})
    if name == "getrandbits":
        return range(2 ** given[0]) if given[0] < 32 else None
    if name == "randint":
        return range(given[0], given[1] + 1)
    return range(*given) if name == "randrange" else None


def _weighted(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The same for a draw with probabilities."""
    if name == "choice" and len(args) == 1 and kwargs.keys() == {"p"}:
        items = _values(None, name, list(args))
        return [item for item, weight in zip(items, kwargs["p"], strict=True) if weight]
    if name == "choices" and args and kwargs.get("k", 1) == 1 and "cum_weights" not in kwargs:
        weights = (args[1] if args[1:] else kwargs.get("weights")) or [1] * len(args[0])
        return [[item] for item, weight in zip(args[0], weights, strict=True) if weight]
    return None


def _number() -> Any:
    """A float that may be anything. As a tensor, it computes and compares as the float would."""
    current().has_drawn = True
    number = new_tensor((), torch.get_default_dtype())
    number.origin = UNKNOWN_ORIGIN
    return number


def _fraction() -> Any:
    number = _number()
    number.draw = cache(Drawn.fresh)
    return number


class Drawn:
    """The float `scale * u + shift`, where tests so far have left `u` between two `ends`."""

    __class__ = property(lambda self: float)  # type: ignore[assignment]

    def __init__(self, ends: list[float], scale: float, shift: float) -> None:
        self.ends, self.scale, self.shift = ends, scale, shift

    @staticmethod
    def fresh() -> Drawn:
        return Drawn([0.0, 1.0], 1.0, 0.0)

    def __lt__(self, other: Any) -> Any:
        if not _is_plain(other):
            return self._with(operator.lt, other)
        border, (low, high) = (other - self.shift) / self.scale, self.ends
        below = border >= high
        if low < border < high:
            below = bool(current().choose_draw(2))
            self.ends[below] = border
        return below == (self.scale > 0)

    def __gt__(self, other: Any) -> Any:
        return not self < other if _is_plain(other) else self._with(operator.gt, other)

    __le__, __ge__ = __lt__, __gt__  # no one value is worth following

    def __add__(self, other: Any) -> Any:
        if not _is_plain(other):
            return self._with(operator.add, other)
        return Drawn(self.ends, self.scale, self.shift + other)

    def __mul__(self, other: Any) -> Any:
        if not _is_plain(other):
            return self._with(operator.mul, other)
        return Drawn(self.ends, self.scale * other, self.shift * other) if other else 0.0

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __truediv__(self, other: Any) -> Any:
        return self * (1 / other)

    def __floor__(self) -> int:
        whole = math.floor(min(self.scale * end + self.shift for end in self.ends))
        while self > whole + 1:
            whole += 1
        return whole

    def __ceil__(self) -> int:
        return math.floor(self) + 1

    def __int__(self) -> int:
        return math.floor(self) + (self < 0)

    def __float__(self) -> float:
        raise current().untraceable("a random draw is used as a plain number")

    def __bool__(self) -> bool:
        return True

    def _with(self, operation: Callable[[Any, Any], Any], other: Any) -> Any:
        if not isinstance(other, torch.Tensor):
            raise current().untraceable("a random draw is combined with a size or another draw")
        return operation(_number(), other)


def _is_plain(value: Any) -> bool:
    return issubclass(type(value), int | float | np.integer | np.floating)
