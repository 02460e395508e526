"""How much work an answer may take."""

from dataclasses import dataclass

from sizesolver.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits on validation, and on the size-by-size check that stands in for a proof.

    `seconds` applies to each of those (the attempt at a proof gets three times as long), and
    `megabytes` to the live tensors of one real run. `up_to` is the largest size to check where
    there is no proof; without it, ordinary sizes are checked, and others for a quarter of the
    `seconds`. Of a finite answer with at most `members` sizes, every member is run, as far as the
    time allows.
    """

    seconds: float = 10.0
    megabytes: float = 1024.0
    up_to: int | None = None
    members: int = 256

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            kind = int if name in ("up_to", "members") else int | float
            if not (name == "up_to" and value is None) and not (
                isinstance(value, kind) and value > 0
            ):
                raise InputError(f"the budget's {name} must be a number above 0, not {value!r}")
