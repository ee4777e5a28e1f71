// A short seeded run of each fuzz target.
#include <gtest/gtest.h>

#include <random>

#include "shim/types.hpp"
#include "tests/files/fuzz_targets.hpp"

namespace cmpshim::test {
namespace {

std::string mutated(std::string text, std::mt19937& random) {
  constexpr auto kPieces = names("[", "]", "[[", "{", "}", "\"", "'", "\"\"\"", "\\", "=", ".", ",", "#", " ", "\n",
                                 "\r", "x", "0", "-", "e9", "1073741824", "99999999999999999999", "nan", "\xef\xbb\xbf",
                                 "\xe2\x80\x9c", "\xff", R"({"format":)", "\\u0000");
  for (auto changes = 1 + random() % 3; changes > 0; --changes) {
    const std::size_t at = random() % (text.size() + 1);
    if (text.find('\0') < 16 && at < text.size() && random() % 8 > 0) {  // little of an image can bear a shift
      text[at] = static_cast<char>(text[at] ^ 1 << random() % 8);
      continue;
    }
    const std::size_t span = random() % 8;
    const std::size_t kind = random() % 4;
    const std::string piece = kind == 0   ? std::string()
                              : kind == 1 ? std::string(1, static_cast<char>(random()))
                              : kind == 2 ? text.substr(random() % (text.size() + 1), 4 * span)
                                          : std::string(kPieces[random() % kPieces.size()]);
    text.replace(at, kind == 0 ? span : span % 2, piece);
  }
  return text;
}

TEST(Fuzzing, EveryParserSurvivesChangedSeeds) {
  constexpr int kRounds = 400;
  for (const FuzzTarget& target : fuzz_targets()) {
    for (const std::string& seed : target.seeds) EXPECT_TRUE(target.run(seed)) << target.name << ": " << seed;
    std::mt19937 random(1);
    int accepted = 0;
    for (int round = 0; round < kRounds; ++round) {
      const std::string text = mutated(target.seeds[round % target.seeds.size()], random);
      ASSERT_NO_THROW(accepted += target.run(text) ? 1 : 0) << target.name << ": " << testing::PrintToString(text);
    }
    EXPECT_TRUE(accepted > 0 && accepted < kRounds) << target.name << " accepted " << accepted;
  }
}

}  // namespace
}  // namespace cmpshim::test
