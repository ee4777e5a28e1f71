"""Runs a real ComfyUI server on models of random weights, for its tests and for the benchmark of tuning."""
