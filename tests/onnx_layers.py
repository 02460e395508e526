"""One-node ONNX graphs whose operands are free, and may be empty."""

import re

import numpy as np
from onnx_oracle import model_of, proved

CONSTANTS = {
    "scale": np.float32(0.5),
    "zero": np.uint8(1),
    **{f"n{number}": np.int64(number) for number in range(5)},
    **{f"v{number}": np.array([number]) for number in range(5)},
    "end": np.array([2**62]),
}


def holds_up(inputs, body, *, opset=21, outputs="y", up_to=4, **weights):
    """`x[1:]`, `x[:,1:]` and so on in `body` are cut from `x`, and are empty at size 1."""
    cuts = {}

    def cut(match):
        name = f"{match[1]}_cut"
        cuts[name] = f"{name} = Slice({match[1]}, v1, end, v{match[2].count(',')})\n"
        return name

    body = re.sub(r"(\w+)\[((?::,)*)1:\]", cut, body).replace("ms.", "com.microsoft.")
    body = "".join(cuts.values()) + body
    used = {name: value for name, value in CONSTANTS.items() if re.search(rf"\b{name}\b", body)}
    model = model_of(inputs, body, opset=opset, outputs=outputs, weights=used | weights)
    return proved(model, up_to=up_to)
