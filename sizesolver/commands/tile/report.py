"""A plan, as people and programs read it."""

from collections.abc import Iterable, Iterator
from typing import Any

from sizesolver.commands.tile import picture, recipes
from sizesolver.commands.tile.plan import Axis, PlanFacts
from sizesolver.engine.quantities import HEADROOM, bytes_text
from sizesolver.report.pieces import Excerpt, Labelled, Phrase, Piece, Report, Table, headline
from sizesolver.report.reported import Reported

_COLUMNS = ("axis", "length", "tile", "halo", "step", "aligned to", "tiles")


class TilePlan(PlanFacts, Reported):
    """How to cut an input into tiles. `str()` gives the report.

    Attributes:
        size, step, alignment: For each spatial axis: a tile's length, the distance from one to the
            next, and what each start is a multiple of.
        halo: For each, the margins before and after the step: `size == before + step + after`.
        count: The number of tiles.
        overhead: The positions computed, for each one of the padded input.
        outputs: The shapes of the whole outputs.
        exact: Whether the tiles are proved to give what the whole input gives. If not, `obstacle`
            says why, and the numbers are those of blended tiles, or None if there are none.
        remedy: A `where` under which they would be exact, if one was found.
        validated: Whether torch has confirmed that, on a small input.
        memory: With a memory budget, the peak bytes of one call.
    """

    plot = picture.plot
    monai = recipes.monai

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        has_monai = not recipes.why_not_monai(self)
        lists = ("size", "halo", "step", "alignment", "outputs")
        return {
            "inputs": _as_lists(self.shapes),
            "shape_assumed": self.shape_assumed,
            "mode": self.answer.mode,
            "exact": self.exact,
            "obstacle": self.obstacle,
            "remedy": self.remedy,
            "validated": self.validated,
            "axes": [axis.name for axis in self.axes],
            "padded": self.tiling and _as_lists(self.tiling.padded),
            **{name: _as_lists(getattr(self, name)) for name in lists},
            "count": self.count,
            "overhead": self.overhead,
            "wraps": self._wraps,
            "memory": self.memory,
            "monai": _monai_words(self) if has_monai else None,
            "bioimageio": recipes.bioimageio(self),
        }

    @property
    def _wraps(self) -> bool:
        return any(axis.layout.shifts.wraps for axis in self.axes if axis.layout)

    def _report(self) -> Report:
        inputs = " and ".join(map(_shape, self.shapes)) + ", assumed" * self.shape_assumed
        context = self.answer.subject.with_mode(f"input {inputs}")
        if self.exact:
            pieces = [headline(self._claim(), context), *self._details(), self._verdict()]
            return Report(pieces, "good")
        pieces = [
            headline("no exact tiles", context, "bad"),
            Labelled("because", [str(self.obstacle)]),
        ]
        if self.remedy:
            pieces.append(
                Labelled("help", [f'they are exact with more padding: where="{self.remedy}"'])
            )
        if self.tiling is None:
            return Report(
                [*pieces, Labelled("note", [f"nor blended ones: {self.unblendable}"])], "bad"
            )
        way = f"Tiled(..., approximate=True) blends {self._claim()}; seams may show"
        return Report([*pieces, Labelled("help", [way]), *self._details()], "bad")

    def _claim(self) -> str:
        size = "x".join(str(axis.size) for axis in self.axes)
        if self.count == 1:
            return f"one tile of {size}"
        return f"{self.count:,} tiles of {size}, which compute {self.overhead:.2f} times the input"

    def _details(self) -> Iterator[Piece]:
        assert self.tiling is not None
        cut = [axis for axis in self.axes if axis.layout]
        if cut:
            yield Table(_COLUMNS, list(map(_row, self.axes)), range(1, len(_COLUMNS)))
        if cut and self.exact:
            legend = Phrase(f"along {cut[-1].name}: # kept, - halo", style="faint")
            yield Excerpt(["", *picture.sketch(cut[-1]), legend, ""])
        if self.tiling.padded != self.shapes:
            yield Labelled("padded", [f"to {' and '.join(map(_shape, self.tiling.padded))}"])
        yield Labelled("output", [" and ".join(map(_shape, self.tiling.outputs))])
        if self.memory is not None:
            spare = f"at least {HEADROOM:.0%} of the budget is left for workspaces"
            yield Labelled("memory", [f"{bytes_text(self.memory)} for one call; {spare}"])
        if self._wraps:
            yield Labelled("note", ["the model wraps around, so an axis's two ends share a tile"])
        if cut and self.exact:
            yield from self._recipes()

    def _recipes(self) -> Iterator[Piece]:
        if why := recipes.why_not_monai(self):
            yield Labelled("MONAI", [f"its sliding window cannot be exact: {why}"])
        else:
            words = ", ".join(f"{key}={tuple(each)}" for key, each in _monai_words(self).items())
            call = Phrase(
                "sliding_window_inference(x, sw_batch_size=1, predictor=model, **plan.monai())",
                style="code",
            )
            yield Labelled("MONAI", [call, f"that is {words}, and weights that drop the halo"])
        lines = [
            f"{name}: input size {{min: {axis['size']['min']}, step: {axis['size']['step']}}}, "
            f"output halo {axis['halo']}"
            for name, axis in recipes.bioimageio(self).items()
        ]
        yield Labelled("bioimage", lines)

    def _verdict(self) -> str:
        if self.count == 1:
            return "the whole input fits in it"
        judge = self.answer.subject.judge
        ran = f"{judge} agreed on a small input" if self.validated else f"not run in {judge}"
        return Phrase(Phrase("proved", style="good"), f" to equal the whole, to rounding; {ran}")


def _monai_words(plan: PlanFacts) -> dict[str, list[Any]]:
    return {
        "roi_size": [axis.size for axis in plan.axes],
        "overlap": list(map(recipes.monai_overlap, plan.axes)),
    }


def _row(axis: Axis) -> list[str]:
    halo = "{} + {}".format(*axis.halo)
    return list(
        map(str, (axis.name, axis.length, axis.size, halo, axis.step, axis.alignment, axis.count))
    )


def _shape(shape: Iterable[int]) -> str:
    return ",".join(map(str, shape))


def _as_lists(value: Any) -> Any:
    return list(map(_as_lists, value)) if isinstance(value, tuple) else value
