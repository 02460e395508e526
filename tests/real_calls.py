"""Records the shapes of the real tensors that a model is called with."""

import torch


def seen_by(model):
    shapes = []

    def note(_, args):
        if type(args[0]) is torch.Tensor:
            shapes.append(tuple(args[0].shape))

    model.register_forward_pre_hook(note)
    return shapes
