// One file under many threads.
#include <thread>

#include "tests/files/tables.hpp"

namespace cmpshim::test {
namespace {

using TableThreads = Tables;

TEST_F(TableThreads, TwoTablesOnOneFileKeepEveryLine) {
  std::array<Table, 2> tables{open(), open()};
  {
    std::array<std::jthread, 8> threads;
    for (int t = 0; t < 8; ++t) {
      threads[t] = std::jthread([&, t] {
        for (int i = 0; i < 20; ++i) {
          const std::string key = std::to_string(20 * t + i);
          EXPECT_TRUE(tables[t % 2].store(key, "problem", result) && tables[1 - t % 2].find(key));
          tables[0].record(std::to_string(i), "problem");
        }
      });
    }
  }
  Table table = open();
  for (int key = 0; key < 160; ++key) EXPECT_EQ(table.find(std::to_string(key)), result);
  EXPECT_EQ(std::ranges::count(contents(folder / "card.record"), '\n'), 20);
  EXPECT_THAT(messages, testing::IsEmpty());
}

}  // namespace
}  // namespace cmpshim::test
