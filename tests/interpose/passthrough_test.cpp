#include <gtest/gtest.h>

#include "interpose/passthrough_cache.hpp"

namespace cmpshim {
namespace {

TEST(PassthroughCache, FourHashesOfOneSetStayAndAFifthEvictsTheOldest) {
  PassthroughCache passthroughs;
  std::array<Report::Problem, 6> problems;
  for (std::uint64_t hash = 1; hash <= 4; ++hash) passthroughs.add(hash, {&problems[hash], Reason::pin});
  for (std::uint64_t hash = 1; hash <= 4; ++hash) {
    ASSERT_NE(passthroughs.find(hash), nullptr);
    EXPECT_EQ(passthroughs.find(hash)->problem, &problems[hash]);
  }
  EXPECT_EQ(passthroughs.find(5), nullptr);
  passthroughs.add(5, {&problems[5], Reason::pin});
  EXPECT_EQ(passthroughs.find(1), nullptr);
  EXPECT_NE(passthroughs.find(2), nullptr);
  EXPECT_NE(passthroughs.find(5), nullptr);
}

}  // namespace
}  // namespace cmpshim
