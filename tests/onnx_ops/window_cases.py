"""Random attributes for ops with windows, and inputs that may be empty."""

from onnx_oracle import model_of

PADDINGS = ["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def written(**attributes):
    """In ONNX's text format. None leaves one out."""
    given = [f"{name}={value!r}" for name, value in attributes.items() if value is not None]
    return f"<{', '.join(given)}>".replace("'", '"') if given else ""


def random_windows(random, kernels, *, dilates=True):
    """The pads are smaller than the kernels, as pools need."""
    padding = random.choice(PADDINGS)
    return {
        "strides": [random.randint(1, 4) for _ in kernels],
        "dilations": [random.choice([1, 1, 2]) for _ in kernels] if dilates else None,
        "auto_pad": padding,
        "pads": [random.randrange(k) for k in kernels * 2] if padding == "NOTSET" else None,
    }


def from_empty(inputs, body, *, axes=(2,), weights=None, **options):
    """`body` reads `e`, which is `x` without the first position along `axes`."""
    cut = {"starts": [1] * len(axes), "ends": [2**40] * len(axes), "cut": list(axes)}
    body = f"e = Slice(x, starts, ends, cut) {body}"
    return model_of(inputs, body, weights=cut | (weights or {}), **options)
