"""The adapter: overrides of PyTorch's own operations. `_adapter` installs them."""
