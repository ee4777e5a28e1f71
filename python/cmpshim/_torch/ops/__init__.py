"""One module for each row of shim/ops/list.hpp that PyTorch can call, under the row's name.

A module's `OPERATIONS` are its overrides, each with its planner. Its `sample(problem)` makes such a call on random
data, for `cmpshim tune`.
"""
