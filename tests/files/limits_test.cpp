// The limits that docs/ states, and that work grows no faster than the input.
#include "cli/env_file.hpp"
#include "cli/import.hpp"
#include "shim/config/config_file.hpp"
#include "shim/config/preset.hpp"
#include "shim/util/files.hpp"
#include "shim/util/text.hpp"
#include "tests/files/tables.hpp"
#include "tests/sanitizers.hpp"

namespace cmpshim::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

struct HeapUse {
  std::size_t calls, bytes;
};

HeapUse heap_use_of(const std::function<void()>& work) {
  const HeapUse before{bench::allocations(), allocated_bytes()};
  work();
  return {bench::allocations() - before.calls, allocated_bytes() - before.bytes};
}

/// `piece` so many times, with its number in place of each @.
std::string numbered(const std::string& piece, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) {
    for (const char c : piece) text += c == '@' ? std::to_string(10000 + i) : std::string(1, c);
  }
  return text;
}

class Limits : public Tables {
 protected:
  /// Containers that double their room make the bytes uneven, but a square would give 100.
  static void expect_linear(const char* what, int usual, const std::string& piece,
                            const std::function<void(const std::string&)>& read) {
    const std::string small_text = numbered(piece, usual);
    const std::string large_text = numbered(piece, 10 * usual);
    const HeapUse small = heap_use_of([&] { read(small_text); });
    const HeapUse large = heap_use_of([&] { read(large_text); });
    fmt::print("{}, {} and {} entries: {} and {} allocations, {} and {} bytes\n", what, usual, 10 * usual, small.calls,
               large.calls, small.bytes, large.bytes);
    EXPECT_GT(large.calls, small.calls) << what;
    EXPECT_LE(large.calls, 10.5 * small.calls) << what;
    EXPECT_LE(large.bytes, 12 * small.bytes) << what;
  }

  const std::string entry = R"({"format":1,"key":"gemm f16 m=@ n=1024 k=1024","problem":"gemm f16 m=@","use":"half2",)"
                            R"("us":{"half2":1.5,"vendor":7},"fingerprint":"sm75-56sm-healthy-cublas13.0.0-0"})"
                            "\n";
};

TEST_F(Limits, TenTimesTheInputTakesTenTimesTheHeap) {
  const auto read_config = [](const std::string& text) {
    Config config;
    apply_config_text(config, text, "a.toml", {});
    EXPECT_THAT(config.problems, testing::IsEmpty());
  };
  expect_linear("config", 10, "# why\n[[pin]]\nop = 'gemm'\nm = { min = @ }\nuse = 'custom'\n", read_config);
  expect_linear("table", 100, entry, [&](const std::string& text) {
    write(file, text);
    EXPECT_TRUE(open().find("gemm f16 m=10000 n=1024 k=1024"));
  });
  expect_linear("import", 100, entry, [](const std::string& text) { cli::parse_import(text, "-"); });
  expect_linear("env file", 10, "CMPSHIM_TUNE_BUDGET='@'\n",
                [](const std::string& text) { cli::parse_env_file(text, "a.env", ""); });
  expect_linear("preset", 30, "gemm,a,f16,m=@ n=2 k=3\n",
                [](const std::string& text) { parse_preset("op,name,dtypes,problem\n" + text, "a.csv", 75); });
}

TEST_F(Limits, AMissRereadsNothing) {
  for (const std::string& text : {numbered(entry, 200), std::string(1 << 20, 'x')}) {
    write(file, text);
    Table table = open();
    table.find("first");
    EXPECT_LT(heap_use_of([&] { table.find("second"); }).bytes, 4096U);
  }
}

TEST_F(Limits, ATablePastItsLimitIsRefusedUnread) {
  std::filesystem::resize_file(write(file, line("a")), kTableSizeLimit + 1);
  Table table = open();
  EXPECT_LT(heap_use_of([&] { EXPECT_FALSE(table.store("b", "problem", result)); }).bytes, 16384U);
  EXPECT_THAT(messages, ElementsAre(HasSubstr("larger than the limit of 64 MiB")));
}

TEST_F(Limits, WeNeverWriteWhatWeCouldNotRead) {
  append_line(file, std::string(1000, 'x'), 1024);
  EXPECT_THAT([&] { append_line(file, std::string(23, 'x'), 1024); }, ThrowsMessage<FileError>(HasSubstr("limit")));
  std::filesystem::remove(file);
  EXPECT_FALSE(open().store("long", std::string(kTableLineLimit, 'p'), result));
  EXPECT_TRUE(open().store("odd", "problem", {"a", {{"a", 1}, {"b", NAN}, {"c", 1e308}}}));
  EXPECT_EQ(open().find("odd"), (TuningResult{"a", {{"a", 1}, {"c", 1e308}}}));
}

TEST_F(Limits, ALineNamesTheLimitThatItPasses) {
  const auto with = [](const std::string& more) { return R"({"format":1,"key":"k","more":)" + more + "}"; };
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_EQ(parse_table_line(with(nested(15))).key, "k");
  for (const auto& [more, cause] : {std::pair(nested(16), "nested more than 16 deep"),
                                    {nested(8000), "nested more than 16 deep"},
                                    {std::string(16384, ' ') + "1", "limit of 16 KiB"}}) {
    const std::string text = with(more);
    EXPECT_THAT([&] { parse_table_line(text); }, ThrowsMessage<BadValue>(HasSubstr(cause)));
  }
  const std::string tables = numbered(R"({"format":1,"key":"k","use":"u","fingerprint":"sm-@---"})"
                                      "\n",
                                      1001);
  EXPECT_THAT([&] { cli::parse_import(tables, "-"); }, ThrowsMessage<BadValue>(HasSubstr("-:1001: more than 1000")));
}

TEST_F(Limits, AConfigPastALimitIsRefusedBeforeItIsParsed) {
  for (const auto& [text, cause] : {std::pair("x = " + std::string(33, '['), "nested more than 32 deep"),
                                    {numbered("a@.", 33) + "a = 1", "nested more than 32 deep"},
                                    {"x = " + numbered("{a.b.c = ", 12), "nested more than 32 deep"},
                                    {"x = [" + numbered("@,", 1000) + "1]", "more than 1000 values in one line"},
                                    {"x = 0b" + std::string(70, '1'), "the number is too long"}}) {
    Config config;
    EXPECT_LT(heap_use_of([&, &all = text] { apply_config_text(config, all, "a.toml", {}); }).calls, 100U) << cause;
    EXPECT_THAT(config.problems, ElementsAre(HasSubstr(std::string("a.toml:1: ") + cause)));
  }
}

}  // namespace
}  // namespace cmpshim::test
