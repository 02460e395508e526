"""The peak of live tensors in a real run, from the allocator's events in torch's profiler."""

from typing import NamedTuple

import torch
from torch._C._profiler import _EventType
from torch.profiler import ProfilerActivity, profile
from torch.utils._pytree import tree_leaves


class Peak(NamedTuple):
    tensors: int
    with_workspaces: int  # what a kernel allocates and frees within one call


def measured_peak(model, *inputs, **kwargs):
    """In the model's own mode. Its weights and the inputs count too."""
    given = [*model.parameters(), *model.buffers(), *_tensors([inputs, kwargs])]
    resident = sum(
        {t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in given}.values()
    )
    model.zero_grad()
    with (
        profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler,
        torch.set_grad_enabled(model.training),
    ):
        outputs = model(*inputs, **kwargs)
        if model.training:
            sum(t.sum() for t in _tensors(outputs) if t.requires_grad).backward()
    model.zero_grad()
    events = sorted(
        _allocations(profiler.profiler.kineto_results.experimental_event_tree(), None),
        key=lambda event: event[0],
    )
    return Peak(resident + _peak(_without_workspaces(events)), resident + _peak(events))


def _tensors(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _is_kernel(name):
    """An op that is not merely written in terms of others."""
    if not name.startswith("aten::"):
        return False
    packet = getattr(torch.ops.aten, name.removeprefix("aten::"))
    forms = [getattr(packet, form).name() for form in packet.overloads()]
    has_key = torch._C._dispatch_has_kernel_for_dispatch_key
    first = next(filter(torch._C._dispatch_has_kernel, forms))
    return not has_key(first, "CompositeImplicitAutograd") or has_key(first, "CPU")


def _allocations(events, kernel):
    for event in events:
        if event.tag == _EventType.Allocation:
            yield event.start_time_ns, event.extra_fields.ptr, event.extra_fields.alloc_size, kernel
        else:
            starts = kernel is None and _is_kernel(event.name)
            yield from _allocations(event.children, object() if starts else kernel)


def _without_workspaces(events):
    made, passing = {}, set()
    for place, (_, address, size, kernel) in enumerate(events):
        if size > 0:
            made[address] = place, kernel
        elif kernel is not None and made.get(address, (None, None))[1] is kernel:
            passing |= {made[address][0], place}
    return [event for place, event in enumerate(events) if place not in passing]


def _peak(events):
    live = peak = 0
    for _, _, size, _ in events:
        live += size
        peak = max(peak, live)
    return peak
