#include <gmock/gmock.h>

#include <thread>

#include "tests/shim/fakes.hpp"

namespace cmpshim::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Tables : public FakeTest {
 protected:
  Table open() { return {folder, "card", log}; }
  static std::string line(const std::string& key) {
    return R"({"format":1,"key":")" + key + R"(","use":"half2"})" + "\n";
  }

  Log log{LogLevel::warn, sink()};
  fs::path file = folder / "card.jsonl";
  Verdict verdict{"split", {{"split", 1.5}, {"vendor", 9}}};
};

TEST_F(Tables, AVerdictIsOnDiskAtOnceAndOthersSeeIt) {
  Table reader = open();
  EXPECT_FALSE(reader.find("key"));
  Table writer = open();
  writer.store("key", "problem", verdict);
  EXPECT_EQ(reader.find("key").value().microseconds, verdict.microseconds);
  EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(Tables, Format1StillDecidesItsCall) {
  Config config;
  config.cache_dir = folder;
  Session session(config, fake_candidates(), sink());
  FakeDevice device;
  Dispatcher dispatcher(session, device, {"cublas13.0.0", {Op::gemm}, 1});
  fs::copy_file("tests/data/table_format_1.jsonl", folder / "sm75-56sm-ffma+tensor-cublas13.0.0-45073647.jsonl");
  dispatcher.dispatch(fake_call(), Vendor(&kFakeVendor));
  EXPECT_THAT(world.real_runs, ElementsAre("split")) << dispatcher.fingerprint();
}

TEST_F(Tables, TheLastLineOfAKeyHolds) {
  write(file, line("key"));
  open().store("key", "problem", verdict);
  EXPECT_EQ(open().find("key").value().use, "split");
}

TEST_F(Tables, BadLinesCostOneWarningAndTheRestIsKept) {
  write(file, line("a") + "garbage\n\n[1]\n{\"format\":1}\n" + R"({"format":1,"key":"c","use":"x","us":{"x":"y"}})" +
                  "\n" + std::string(100000, '[') + "\n" + line("b"));
  Table table = open();
  EXPECT_TRUE(table.find("a") && table.find("b"));
  EXPECT_FALSE(table.find("c"));
  EXPECT_THAT(messages, ElementsAre(HasSubstr("card.jsonl:2: not a whole JSON object")));
}

TEST_F(Tables, ACutLineDoesNotSwallowTheNext) {
  write(file, line("a") + line("b").substr(0, 20));
  open().store("c", "problem", verdict);
  Table table = open();
  EXPECT_TRUE(table.find("a") && table.find("c"));
  EXPECT_THAT(messages, ElementsAre(HasSubstr("card.jsonl:2: ")));
}

TEST_F(Tables, AWholeLastLineNeedsNoNewline) {
  write(file, line("a").substr(0, line("a").size() - 1));
  EXPECT_TRUE(open().find("a"));
  EXPECT_THAT(messages, IsEmpty());
}

TEST_F(Tables, ANewerFormatIsLeftAsItIs) {
  const std::string text = line("a") + "{\"format\":2}\n";
  write(file, text);
  Table table = open();
  table.store("b", "problem", verdict);
  EXPECT_TRUE(table.find("a") && table.find("b"));
  EXPECT_EQ(contents(file), text);
  EXPECT_THAT(messages, ElementsAre(AllOf(HasSubstr("card.jsonl:2: "), HasSubstr("format 2"))));
}

TEST_F(Tables, WithNowhereToWriteVerdictsLastForTheProcess) {
  for (const fs::path& place : {write("a_file", "") / "below", fs::path()}) {
    messages.clear();
    Table table(place, "card", log);
    table.store("a", "problem", verdict);
    table.store("b", "problem", verdict);
    EXPECT_TRUE(table.find("a"));
    EXPECT_THAT(messages, ElementsAre(HasSubstr("will not be kept")));
  }
}

TEST_F(Tables, ALinkIsNotFollowedForWriting) {
  fs::create_symlink(write("other", ""), file);
  open().store("a", "problem", verdict);
  EXPECT_EQ(contents(folder / "other"), "");
  EXPECT_EQ(messages.size(), 1U);
}

TEST_F(Tables, WritersAtOnceKeepEveryLine) {
  {
    std::vector<std::jthread> writers(8);
    for (int w = 0; w < 8; ++w) {
      writers[w] = std::jthread([&, w] {
        Log quiet(LogLevel::off);
        Table table(folder, "card", quiet);
        for (int i = 0; i < 50; ++i) table.store(std::to_string(w * 50 + i), "problem", verdict);
      });
    }
  }
  Table table = open();
  for (int i = 0; i < 400; ++i) EXPECT_TRUE(table.find(std::to_string(i)));
  EXPECT_THAT(messages, IsEmpty());
}

}  // namespace
}  // namespace cmpshim::test
