"""A progress bar on stderr that appears only once the work has proved slow."""

import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")

_QUIET_SECONDS = 1.5


def with_progress(items: Sequence[Item], description: str) -> Iterator[Item]:
    start, done = time.monotonic(), 0
    while done < len(items) and time.monotonic() - start < _QUIET_SECONDS:
        yield items[done]
        done += 1
    if done < len(items):
        from sizesolver.report.terminal import progress_bar

        with progress_bar() as bar:
            task = bar.add_task(description, total=len(items), completed=done)
            for item in items[done:]:
                yield item
                bar.advance(task)
