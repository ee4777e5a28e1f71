#include <gtest/gtest.h>

#include "rewrite/image.hpp"
#include "shim/util/files.hpp"

namespace cmpshim::test {
namespace {

TEST(Rewriting, SeveralThreadsWriteWhatOneDoes) {
  const std::string image = read_named_file("build/tests/rewriting/functions.fatbin", rewrite::kLargestFile);
  const rewrite::Target turing{75, {.ffma = true}};
  const auto with = [&](std::size_t threads) {
    std::vector<std::string> skipped;
    const rewrite::Rules rules{
        {"sin"}, [&](std::string_view name, const auto&) { skipped.emplace_back(name); }, threads};
    const rewrite::Rewritten result = rewrite::ImagePlan(image, {&turing, 1}).carry_out(rules, nullptr);
    EXPECT_GT(result.image.value().size(), 2 * rewrite::kBytesForAThread);
    EXPECT_GT(skipped.size(), 3);
    return std::tuple(result.image, result.counts, skipped);
  };
  EXPECT_TRUE(with(1) == with(4));
}

}  // namespace
}  // namespace cmpshim::test
