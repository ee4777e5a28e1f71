"""The benchmarks that are written in Python. bench/run starts them."""
