"""Loops over a size: each answer is held against a real sweep, with the shapes of its outputs."""

import functools
import heapq
import operator
import random
from queue import SimpleQueue

import pytest
import torch
from sweeps import assert_agrees
from torch import nn

from sizesolver import Budget, solve

PROVED, UNPROVED = [], []
CELL, CALLS = nn.GRUCell(4, 4), [0]


def proved(function):
    PROVED.append(function)
    return function


def unproved(function):
    UNPROVED.append(function)
    return function


def needs(length):
    """Runs only if `length` is a multiple of 3, from 6."""
    return torch.zeros(length).view(-1, 3)[1]


@proved
def recurrent_steps(x):
    state, states = x.new_zeros(1, 4), []
    for step in range(x.shape[2]):
        state = CELL(x[..., step], state)
        states.append(state)
    return needs(torch.stack(states, 2).shape[2])


@proved
def state_from_nothing(x):
    state = None
    for step in reversed(range(x.size(2))):
        state = CELL(x[..., step], state)
    return state + x[..., 4]


@proved
def state_in_the_list(x):
    states = [x[..., 0]]
    for step in range(1, x.size(2)):
        states.append(CELL(x[..., step], states[-1]))
    return needs(len(states)) + torch.stack(states[::-1]).sum() + states[0].sum()


@proved
def tiles_in_a_comprehension(x):
    return torch.stack([x[..., left : left + 8] for left in range(0, x.shape[-1], 8)])


@proved
def windows_that_overlap(x):
    parts = [x[..., left : left + 5] for left in range(0, x.shape[-1] - 4, 2)]
    return needs(torch.cat(parts, 2).shape[2])


@proved
def a_tensor_that_grows(x):
    for turn in range(x.shape[2] // 2):
        part = x[..., 2 * turn : 2 * turn + 2]
        out = part[..., :1] if turn == 0 else torch.cat([out, part], 2)  # noqa: F821
    return needs(out.shape[2])


@proved
def a_cache_that_settles(x):
    cache, out = x[..., :0], x.new_zeros(x.shape)
    for turn in range(x.shape[2]):
        cache = torch.cat([cache, x[..., turn, None]], 2)[..., -3:]
        out[..., turn] = cache.sum(2)
    return cache.view(1, 4, 3)


@proved
def a_table_that_ends(x):
    table, total = torch.ones(20, 4), 0
    for turn in range(x.shape[2]):
        total = total + table[turn] * x[..., turn]
    return total


@proved
def a_look_ahead(x):
    return [(x[..., 3 * turn + 1]).sum() for turn in range((x.shape[2] + 2) // 3)][-1]


@proved
def first_and_last_differ(x):
    parts, count = [], x.shape[2]
    for turn in range(count):
        if turn == 0:
            parts.append(x[..., :1])
        elif turn < count - 1:
            parts += [x[..., :1], x[..., :1]]
    return needs(torch.cat(parts, dim=2).shape[2])


@proved
def rows_and_pieces(x):
    outs = []
    for place, (row, other) in enumerate(zip(x[0].T, x[0].T, strict=True)):
        outs.append((row + other + place)[:, None])
    for piece in x[0].split(4, dim=1):
        outs.append(piece)  # noqa: PERF402
    for column in x[0].unbind(1):
        outs.append(column[:, None][:, :0])  # noqa: PERF401
    return needs(torch.cat(outs, 1).shape[1] - 1)


@proved
def loops_within_loops(x):
    tiles = []
    for top in range(x.shape[2] // 4):
        for left in range(x.shape[2] // 4):
            tiles.append(x[..., top] + x[..., left])  # noqa: PERF401
    return torch.stack(tiles)[8]


@proved
def a_test_on_the_turn(x):
    state = x[..., 2]
    for turn in range(x.shape[2]):
        state = state.tanh() if turn % 5 else state + x[..., turn]
    return state


@proved
def a_counter(x):
    count = 0
    for _ in range(x.shape[2]):
        count += 2
    return needs(count)


@proved
def a_counter_that_slices(x):
    at, parts = 0, []
    for _ in range(x.shape[2] // 3):
        parts.append(x[..., at : at + 3].view(4, 3))
        at += 3
    return needs(torch.cat(parts, 1).shape[1] // 3 + at)


@proved
def while_there_is_more(x):
    at, parts = 0, []
    while at < x.shape[2]:
        parts.append(x[..., at : at + 2].sum(2))
        at += 2
    return needs(len(parts))


@proved
def while_with_a_short_last_turn(x):
    at, length, out = 0, x.shape[2], torch.zeros_like(x)
    while at < length:
        end = min(length, at + 4)
        out[..., at:end] = x[..., at:end]
        at = end
    return needs(at)


@proved
def while_it_shrinks(x):
    while x.shape[2] >= 8:
        x = x[..., 5:]
    return needs(x.shape[2])


@proved
def while_until_a_break(x):
    left, turns = x.shape[2], 0
    while True:
        left, turns = left - 2, turns + 1
        if left <= 0:
            break
    return needs(turns)


@proved
def while_within_a_for(x):
    total = 0
    for step in (2, 3):
        at = 0
        while at < x.shape[2]:
            at, total = at + step, total + 1
    return needs(total)


@unproved
def while_its_steps_grow(x):
    at = turns = 0
    while at < x.shape[2]:
        at, turns = at + 1 + turns // 6, turns + 1
    return needs(turns)


@unproved
def while_with_a_way_out(x):
    total = 0
    for limit in (7, 9, 50):
        at = 0
        while at < x.shape[2]:
            at, total = at + 1, total + 1
            if at == limit:
                break
    return needs(total)


@unproved
def while_some_turns_are_skipped(x):
    at = total = 0
    while at < x.shape[2]:
        at += 1
        if at % 7 == 0:
            continue
        total += 1
    return needs(total)


@unproved
def while_a_late_turn_fails(x):
    at = 0
    while at < x.shape[2]:
        x = x + torch.ones(20)[at]
        at += 3
    return x


@unproved
def a_test_amid_a_sum(x):
    at = 0
    for _ in range(25):
        at = at + (1 if at < x.shape[2] else 0)
    return needs(at)


@unproved
def a_counter_that_wraps(x):
    count = 0
    for _ in range(x.shape[2]):
        count = (count + 1) % 11
    return needs(count)


@unproved
def a_global_counter(x):
    CALLS[0] = 0
    for _ in range(x.shape[2]):
        CALLS[0] += 1
    return needs(CALLS[0])


@unproved
def a_counter_in_a_tensor(x):
    count = torch.zeros((), dtype=torch.long)
    for _ in range(x.shape[2]):
        count += 1
    return torch.ones(20)[count]


@unproved
def a_counter_in_the_data_of_a_large_tensor(x):
    counts = torch.zeros(100, dtype=torch.long)
    for _ in range(x.shape[2]):
        counts.data += 1
    return torch.ones(20)[counts[0]]


@unproved
def a_count_over_the_input(x):
    count = torch.zeros_like(x[0, 0, 0]).long()
    for turn in range(x.shape[2]):
        count = count + (x[0, 0, turn] >= 0)
    return torch.ones(20)[count]


@unproved
def an_iterator_of_its_own(x):
    supply = iter([1] * 20)
    for _ in range(x.shape[2]):
        x = x * next(supply)
    return x


@unproved
def some_turns_add(x):
    parts = [x[..., turn] for turn in range(x.shape[2]) if turn % 4 == 0]
    return needs(len(parts))


@unproved
def a_late_turn_fails(x):
    for turn in range(x.shape[2]):
        assert turn != 17
    return x


@unproved
def an_early_end(x):
    parts = []
    for turn in range(x.shape[2]):
        if turn == 10:
            break
        parts.append(x[..., turn])
    return needs(len(parts))


@unproved
def pieces_that_grow(x):
    return needs(torch.cat([x[..., :turn] for turn in range(x.shape[2])], 2).shape[2])


@unproved
def a_list_read_as_it_grows(x):
    parts = []
    for turn in range(x.shape[2]):
        parts.append(x[..., turn])
        x = x + torch.ones(20)[len(parts)]
    return x


@unproved
def a_list_read_by_place(x):
    parts = [x[..., turn] for turn in range(x.shape[2])]
    return parts[7] + sum(1 for _ in parts)


@unproved
def a_dict_of_turns(x):
    return needs(len(dict.fromkeys(range(x.shape[2]), x)))


@unproved
def a_generator_of_turns(x):
    return needs(sum(1 for _ in range(x.shape[2])))


@unproved
def a_tensor_that_doubles(x):
    out = x[..., :1]
    for _ in range(x.shape[2] // 8):
        out = torch.cat([out, out], 2)
    return torch.ones(20)[out.shape[2]]


@unproved
def a_tensor_that_halves(x):
    for _ in range(x.shape[2]):
        x = torch.max_pool1d(x, 2, ceil_mode=True)
    return x


def as_sequence(parts):
    return parts if isinstance(parts, tuple) else [parts]


@unproved
def pieces_through_a_helper(x):
    for turn, _ in enumerate(as_sequence(x.split(2, 2))):
        x = x + torch.ones(10)[turn]
    return x


@pytest.mark.parametrize("forward", PROVED, ids=lambda forward: forward.__name__)
def test_a_loop_whose_turns_are_alike_is_proved(forward):
    assert_agrees(forward, "1,4,L", exact=True, upto=40)


@pytest.mark.parametrize("forward", UNPROVED, ids=lambda forward: forward.__name__)
def test_a_loop_whose_turns_differ_is_not_taken_for_one_that_repeats(forward):
    assert_agrees(forward, "1,4,L", exact=None, upto=30)


class Cache(dict):
    seen = 0

    def step(self):
        self.seen += 1
        return self.seen


def counting_in_a_class():
    class Counter:
        seen = 0

        def __call__(self):
            type(self).seen += 1
            return self.seen

    return Counter()


def counting_in_a_function():
    def step():
        step.seen += 1
        return step.seen

    step.seen = 0
    return step


def counting_in_a_default():
    def step(seen=bytearray(1)):  # noqa: B008
        seen[0] += 1
        return seen[0]

    return step


def counting_through_data():
    seen = torch.tensor(0)
    return lambda: int(seen.data.add_(1))


def counting_in_a_queue():
    queue = SimpleQueue()
    return lambda: queue.put(0) or queue.qsize()


def drawing_with_a_seed():
    generator = random.Random(1)
    return lambda: generator.randint(0, 10)


HIDDEN_COUNTERS = [
    lambda: Cache().step,
    lambda: list(range(9)).pop,
    lambda: iter(range(9)).__next__,
    counting_in_a_class,
    counting_in_a_function,
    counting_in_a_default,
    counting_through_data,
    counting_in_a_queue,
    drawing_with_a_seed,
]


@pytest.mark.parametrize("make_counter", HIDDEN_COUNTERS)
def test_a_counter_is_seen_wherever_it_is_kept(make_counter):
    def forward(x):
        step = make_counter()
        for _ in range(x.shape[2]):
            x = x + torch.ones(10)[step()]
        return x

    assert_agrees(forward, "1,4,L", exact=None, upto=14)


LENGTH = list.__len__
READERS = {"length": list.__len__}


def doubled(items):
    items += items
    return items


def added_in_place(items):
    other = alias = []
    other += items
    return alias


def with_one_less(items):
    heapq.heappop(items)
    return items


@pytest.mark.parametrize(
    "count",
    [
        list.__len__,
        lambda grown: list.__len__(grown) + 1,
        lambda grown: LENGTH(grown) + 1,
        lambda grown: type(grown).__len__(grown),
        lambda grown: sum(map(list.__len__, [grown])),
        lambda grown: len(list.copy(grown)),
        lambda grown: len([].__add__(grown)),
        lambda grown: len(functools.reduce(operator.concat, [grown], [])),
        lambda grown: len([*grown]),
        lambda grown: len([] + grown),  # noqa: RUF005
        lambda grown: len(tuple(grown)),
        lambda grown: (lambda *items: len(items))(*grown),
        lambda grown: len(torch.stack(doubled(grown))),
        lambda grown: len(added_in_place(grown)),
        lambda grown: len(torch.stack(with_one_less(grown))),
    ],
)
def test_a_grown_list_is_not_miscounted_by_c_code(count):
    def forward(x):
        return needs(count([x[0, 0, step] for step in range(x.shape[2])]))

    def looping(x):
        grown = []
        for step in range(x.shape[2]):
            grown.append(x[0, 0, step])  # noqa: PERF401
        return needs(count(grown))

    for model in (forward, looping):
        assert_agrees(model, "1,4,L", exact=None, upto=10)


@pytest.mark.parametrize("way", ["added", "summed", "looked up"])
def test_a_grown_list_is_not_miscounted_beside_its_loop(way):
    def forward(x):
        grown = []
        for step in range(x.shape[2]):
            grown.append(x[..., step])  # noqa: PERF401
        if way == "looked up":
            return needs(READERS["length"](grown))
        return needs(len([x] + grown if way == "added" else sum([grown], [])))  # noqa: RUF005, RUF017

    assert_agrees(forward, "1,4,L", exact=None, upto=10)


def test_a_plain_list_in_looping_code_is_added_in_place():
    def forward(x):
        for _ in range(x.shape[2]):
            x = x + 1
        return needs(x.shape[2] + len(added_in_place([x])))

    assert_agrees(forward, "1,4,L", exact=True, upto=10)


class Counting(nn.Module):
    def forward(self, x):
        self.calls = getattr(self, "calls", 0) + 1
        return x + torch.ones(20)[self.calls]


class Stepping(nn.Module):
    def __init__(self):
        super().__init__()
        self.step = Counting()

    def forward(self, x):
        return torch.stack([self.step(x[..., turn]) for turn in range(x.shape[2])])


def test_state_in_a_submodule_is_seen():
    assert_agrees(Stepping(), "1,4,L", exact=None, upto=30)


def test_a_module_that_one_turn_calls_is_not_called_by_shorter_loops():
    class Sixth(Stepping):
        def forward(self, x):
            for turn in range(len(x)):
                if turn == 5:
                    self.step(x)
            return x

    model = Sixth()
    model.step = nn.Identity()
    answer = solve(model, "L", where="step.shape[0] > 0", verify=False, budget=Budget(up_to=9))
    assert answer.sizes.min == 6


LOGGED = []


def test_a_log_is_left_with_plain_lists_only():
    def forward(x):
        rows = [row for row in x]  # noqa: C416
        LOGGED.append(rows)
        return x

    solve(lambda x: forward(x[2:]), "L,2", budget=Budget(up_to=4))
    assert {type(rows) for rows in LOGGED} == {list}
