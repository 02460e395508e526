"""The stated limits on input. Each is far above real use; past one, input is refused at once."""

MAX_SIZE_NAMES = 16
"""Different size names over all the shapes of one question."""

MAX_AXES = 64
"""Axes of one input."""

MAX_INTEGER = 2**63 - 1
"""Any number in a shape or in layer text, and each step of its arithmetic: torch's own limit."""

MAX_TEXT_LENGTH = 4_000_000
"""Characters of layer text."""

MAX_LAYERS = 20_000
"""Layers in layer text, containers and repeats included."""

MAX_NESTING = 50
"""Depth of containers inside containers, and of the arithmetic in one argument."""

MAX_STACKED_LAYERS = 1_000
"""Layers that arguments such as `num_layers` ask for, over the whole of a layer text."""

MAX_WEIGHT_BYTES = 2**30
"""Weights allocated for layer text. A larger model is built on the meta device, shapes only."""

MAX_UNUSED_WEIGHT_BYTES = 2**24
"""The same, where the model is built only to ask about its sizes."""

MAX_HIDDEN_SETTINGS = 6
"""Average pools in a printout that do not state `ceil_mode`: each mixture of values is tried."""

MAX_WHERE_LENGTH = 2_000
"""Characters of one `where` condition."""

MAX_EXPONENT = 64
"""An exponent in a `where` condition."""

MAX_UNKNOWNS = 2_000
"""Unknowns in one design."""

MAX_UNKNOWN_VALUE = 2**31 - 1
"""Either end of an unknown's range."""

MAX_BUILT_MODELS = 4_096
"""Combinations of the unknowns, such as a constructor's arguments, that each need a new model."""

MAX_ONNX_NODES = 200_000
"""Nodes of an ONNX model, with its branches, and with its local functions written out."""

MAX_ONNX_NESTING = 24
"""Depth of its graphs and functions inside each other."""

MAX_ONNX_BYTES = 2**31
"""An ONNX file without its external data: protobuf's own limit."""
