"""What the rewriting of kernels leaves and costs. docs/rewriting.md gives the method."""
