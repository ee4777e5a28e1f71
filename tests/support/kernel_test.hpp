#pragma once

#include <gtest/gtest.h>

#include "tests/support/memory.hpp"

namespace cmpshim::test {

/// Counts as skipped where it needs a GPU and there is none.
class KernelTest : public testing::Test {
 protected:
  void SetUp() override {
    if (!can_run_kernels()) GTEST_SKIP() << "no GPU";
  }
};

}  // namespace cmpshim::test
