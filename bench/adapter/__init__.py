"""The benchmarks of the PyTorch adapter."""
