// What rewriting does and has done, in words.
#pragma once

#include "cli/output.hpp"
#include "shim/store/self_test.hpp"

namespace cmpshim::cli {

/// Whether a report has rewritten or skipped anything. One of an earlier release has not.
bool has_rewriting(const Json& report);

/// Of a report's `rewrite`.
std::string rewriting_text(const Json& counts);

/// What became of ggml's calls, a line for each part. None if the program has no ggml.
std::vector<std::string> steering_lines(const Json& report);

std::string self_test_text(const SelfTest& found, Precision precision);

}  // namespace cmpshim::cli
