// The build runs this to write the Python package's abi.json.
#include <cstdio>

#include "interpose/torch/abi.hpp"

int main() { return std::fputs(cmpshim::torch::abi_description().c_str(), stdout) < 0 ? 1 : 0; }
