"""Programs from `torch.export`, as modules that a pass can follow like any other."""
