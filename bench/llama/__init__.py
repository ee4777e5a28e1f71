"""Counts and projects llama.cpp on an 8B model in Q4_K_M. docs/llama.md gives the method."""
