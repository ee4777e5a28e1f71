#include "interpose/shortcuts.hpp"

#include <gtest/gtest.h>

namespace cmpshim {
namespace {

TEST(Shortcuts, FourHashesOfOneSetStayAndAFifthEvictsTheOldest) {
  Shortcuts shortcuts;
  std::array<Report::Problem, 6> problems;
  for (std::uint64_t hash = 1; hash <= 4; ++hash) shortcuts.add(hash, {&problems[hash], Reason::pin});
  for (std::uint64_t hash = 1; hash <= 4; ++hash) {
    ASSERT_NE(shortcuts.find(hash), nullptr);
    EXPECT_EQ(shortcuts.find(hash)->problem, &problems[hash]);
  }
  EXPECT_EQ(shortcuts.find(5), nullptr);
  shortcuts.add(5, {&problems[5], Reason::pin});
  EXPECT_EQ(shortcuts.find(1), nullptr);
  EXPECT_NE(shortcuts.find(2), nullptr);
  EXPECT_NE(shortcuts.find(5), nullptr);
}

}  // namespace
}  // namespace cmpshim
