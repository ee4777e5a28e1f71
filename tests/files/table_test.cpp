#include "shim/call/problem.hpp"
#include "shim/util/text.hpp"
#include "tests/files/tables.hpp"

namespace cmpshim::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

TEST_F(Tables, AResultIsOnDiskAtOnceAndOthersSeeIt) {
  Table reader = open();
  EXPECT_FALSE(reader.find("key"));
  Table writer = open();
  writer.store("key", "problem", result);
  EXPECT_EQ(reader.find("key").value().microseconds, result.microseconds);
  EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(Tables, Format1StillDecidesItsCall) {
  Config config;
  config.cache_dir = folder;
  Session session(config, fake_candidates(), sink());
  FakeDevice device;
  Dispatcher dispatcher(session, device, {"cublas13.0.0", {Op::gemm}, 1});
  fs::copy_file("tests/data/table_format_1.jsonl", folder / "sm75-56sm-ffma+tensor-cublas13.0.0-45073647.jsonl");
  complete(dispatcher, fake_call());
  EXPECT_THAT(world.real_runs, ElementsAre("split")) << dispatcher.fingerprint();
}

TEST_F(Tables, TheLastLineOfAKeyHolds) {
  write(file, line("key"));
  open().store("key", "problem", result);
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

TEST_F(Tables, ALineThatIsStillBeingWrittenIsReadWhenItIsWhole) {
  write(file, line("a") + line("b").substr(0, 20));
  Table table = open();
  EXPECT_FALSE(table.find("b"));
  std::ofstream(file, std::ios::app) << line("b").substr(20);
  EXPECT_TRUE(table.find("b"));
  EXPECT_THAT(messages, IsEmpty());
}

TEST_F(Tables, AFileThatWasReplacedIsReadFromItsStart) {
  write(file, line("a") + line("b"));
  Table table = open();
  EXPECT_TRUE(table.find("a"));
  write(file, line("c") + line("d") + line("e"));
  EXPECT_TRUE(table.find("c"));
  fs::remove(file);
  EXPECT_TRUE(table.store("f", "problem", result) && open().find("f"));
  EXPECT_THAT(messages, IsEmpty());
}

TEST_F(Tables, AWholeLastLineNeedsNoNewline) {
  write(file, line("a").substr(0, line("a").size() - 1));
  EXPECT_TRUE(open().find("a"));
  EXPECT_THAT(messages, IsEmpty());
}

TEST_F(Tables, ANewerFormatIsLeftAsItIs) {
  // A later format may order its fields otherwise, have other limits, or be in the middle of a line.
  for (const std::string& newer : {std::string("{\"format\":2}\n"), std::string("{\"key\": 1, \"format\": 10}\n"),
                                   "{\"format\":2,\"x\":" + std::string(20000, '[')}) {
    const std::string text = line("a") + newer;
    write(file, text);
    Log fresh(LogLevel::warn, sink());
    Table table(folder, "card", fresh);
    EXPECT_FALSE(table.store("b", "problem", result));
    EXPECT_TRUE(table.find("a") && table.find("b"));
    EXPECT_EQ(contents(file), text);
    EXPECT_THAT(std::exchange(messages, {}), ElementsAre(HasSubstr("card.jsonl:2: its format is newer")));
  }
}

TEST_F(Tables, WithNowhereToWriteResultsLastForTheProcess) {
  for (const fs::path& place : {write("a_file", "") / "below", fs::path()}) {
    messages.clear();
    Table table(place, "card", log);
    table.store("a", "problem", result);
    table.store("b", "problem", result);
    EXPECT_TRUE(table.find("a"));
    EXPECT_THAT(messages, ElementsAre(HasSubstr("will not be kept")));
  }
}

TEST_F(Tables, EveryStoredKeyOfFormat1IsStillTheKeyOfItsProblem) {
  const std::vector<std::string> lines = split(contents("tests/data/format_1/export.jsonl"), "\n");
  ASSERT_EQ(lines.size(), 10U);
  const Config config;
  const FakeDevice device;
  const SelectionContext selection(config, {}, device.info(), [&] { return device.rates; });
  for (const std::string& text : lines) {
    const TableLine stored = parse_table_line(text);
    EXPECT_EQ(format_table_line(stored), text);
    EXPECT_EQ(Table("tests/data/format_1", stored.fingerprint.value(), log).find(stored.key), stored.result);
    // A product's traits stand only in its key.
    const Call call =
        parse_problem(stored.key.starts_with("gemm") ? stored.key + stored.problem.substr(stored.problem.find(" m="))
                                                     : stored.problem)
            .call;
    EXPECT_EQ(table_key(make_request(selection, call)), stored.key.substr(0, stored.key.find(" plan=")));
  }
  EXPECT_THAT(messages, IsEmpty());
}

TEST_F(Tables, NewKernelsBeginANewFileAndLeaveTheOldOne) {
  Config config;
  config.cache_dir = folder;
  Session session(config, fake_candidates(), sink());
  FakeDevice device;
  const auto tuned_file = [&](int revision) {
    Dispatcher dispatcher(session, device, {"cublas13.0.0", {Op::gemm}, revision});
    complete(dispatcher, fake_call(800));
    return folder / (dispatcher.fingerprint() + kTableExtension);
  };
  const fs::path old_file = tuned_file(1);
  const std::string old_text = contents(old_file);
  world.seconds["narrow"] = 1e-4;
  EXPECT_THAT(contents(tuned_file(2)), HasSubstr(R"("use":"narrow")"));
  EXPECT_THAT(old_text, HasSubstr(R"("use":"half2")"));
  EXPECT_EQ(contents(old_file), old_text);
}

}  // namespace
}  // namespace cmpshim::test
