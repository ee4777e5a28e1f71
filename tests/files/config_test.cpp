#include <gmock/gmock.h>
#include <sys/stat.h>

#include "tests/shim/fakes.hpp"

namespace cmpshim::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Configuring : public FakeTest {
 protected:
  Config load() {
    const auto environment = [&](const char* name) {
      return variables.contains(name) ? variables[name].c_str() : nullptr;
    };
    return load_config(environment, folder / "etc.toml");
  }

  Config load(const std::string& text) {
    variables["CMPSHIM_CONFIG"] = write("named.toml", text);
    return load();
  }

  std::map<std::string, std::string> variables;
};

TEST_F(Configuring, Defaults) {
  const Config config = load();
  EXPECT_EQ(config.mode, Mode::automatic);
  EXPECT_EQ(config.precision, Precision::balanced);
  EXPECT_EQ(config.tune_budget, 120);
  EXPECT_EQ(config.log, LogLevel::warn);
  EXPECT_FALSE(config.assume_card || config.allow_unguarded);
  EXPECT_TRUE(config.cache_dir.empty() && config.report.empty());
  EXPECT_THAT(config.problems, IsEmpty());
}

TEST_F(Configuring, LaterLayersOverrideKeyByKeyAndTheirPinsComeFirst) {
  write("etc.toml", "mode = 'frozen'\nprecision = 'exact'\nlog = 'info'\ntune_budget = 1\n[[pin]]\nuse = 'a'");
  write(".config/cmpshim/config.toml", "precision = 'fast'\nlog = 'debug'\ntune_budget = 2");
  variables = {{"HOME", folder}, {"CMPSHIM_TUNE_BUDGET", "4.5"}, {"CMPSHIM_MODE", ""}};
  const Config config = load("log = 'off'\ntune_budget = 3\n[[pin]]\nuse = 'b'\n[[pin]]\nuse = 'c'");
  EXPECT_EQ(config.mode, Mode::frozen);
  EXPECT_EQ(config.precision, Precision::fast);
  EXPECT_EQ(config.log, LogLevel::off);
  EXPECT_EQ(config.tune_budget, 4.5);
  EXPECT_THAT(config.pins, ElementsAre(testing::Field(&Pin::use, "b"), testing::Field(&Pin::use, "c"),
                                       testing::Field(&Pin::use, "a")));
}

TEST_F(Configuring, XdgConfigHomeReplacesHome) {
  write("xdg/cmpshim/config.toml", "assume_card = '170hx'");
  write(".config/cmpshim/config.toml", "mode = 'vendor'");
  variables = {{"HOME", folder}, {"XDG_CONFIG_HOME", folder / "xdg"}};
  EXPECT_EQ(load().assume_card, Card::cmp170hx);
  EXPECT_EQ(load().mode, Mode::automatic);
  variables["CMPSHIM_ASSUME_CARD"] = "none";
  EXPECT_FALSE(load().assume_card);
}

TEST_F(Configuring, TheCacheFolderFollowsSystemdThenXdgThenHome) {
  variables = {{"HOME", "/home/x"}, {"XDG_CACHE_HOME", "relative"}};
  EXPECT_EQ(load().cache_dir, "/home/x/.cache/cmpshim");
  variables["XDG_CACHE_HOME"] = "/xdg";
  EXPECT_EQ(load().cache_dir, "/xdg/cmpshim");
  variables["CACHE_DIRECTORY"] = "/var/cache/a:/var/cache/b";
  EXPECT_EQ(load().cache_dir, "/var/cache/a");
  EXPECT_EQ(load("cache_dir = 'tables'").cache_dir, folder / "tables");
  variables["CMPSHIM_CACHE_DIR"] = "~/t";
  EXPECT_EQ(load().cache_dir, "/home/x/t");
}

TEST_F(Configuring, AFileSavedOnWindowsReadsTheSame) {
  const Config config = load(
      "\xef\xbb\xbfmode = \" Custom\"\r\nassume_card = \"50HX\"\r\n[[pin]]\r\ndtype = \"BF16\"\r\nuse = \"Vendor\"");
  EXPECT_THAT(config.problems, IsEmpty());
  EXPECT_EQ(config.mode, Mode::custom);
  EXPECT_EQ(config.assume_card, Card::cmp50hx);
  ASSERT_EQ(config.pins.size(), 1U);
  EXPECT_EQ(config.pins[0].use, "vendor");
}

TEST_F(Configuring, EveryKindOfLineEndReadsTheSame) {
  for (const char* end : {"\n", "\r\n", "\r"}) {
    const Config config = load(fmt::format("# why{0}mode = 'custom'{0}log = 'loud'{0}", end));
    EXPECT_EQ(config.mode, Mode::custom);
    EXPECT_THAT(config.problems, ElementsAre(HasSubstr("named.toml:3: ")));
  }
}

TEST_F(Configuring, WhatTheWriterCannotSeeIsShown) {
  for (const auto& [text, cause] : {std::pair("mode = \u201cfrozen\u201d", R"(mode = \u201cfrozen)"),
                                    {"mode\u00a0= 'frozen'", R"(mode\u00a0=)"},
                                    {"mode = 'fro\u200bzen'", R"(fro\u200bzen)"},
                                    {"tune_budget = \u20131", R"(\u20131)"},
                                    {"cache_dir = '\u201c/tables\u201d'", "is not a path"},
                                    {"cache_dir = '$HOME/tables'", "not expanded"}}) {
    EXPECT_THAT(load(text).problems, ElementsAre(AllOf(HasSubstr("named.toml:1: "), HasSubstr(cause))));
  }
  EXPECT_THAT(load(std::string("m\0o\0", 4)).problems, ElementsAre(HasSubstr("UTF-16")));
}

TEST_F(Configuring, AVariableMayKeepWhatItsFileHadAroundIt) {
  variables = {{"CMPSHIM_MODE", "\"frozen\"\r"}, {"CMPSHIM_CACHE_DIR", " '/a b' "}, {"CMPSHIM_LOG", "\u201coff\u201d"}};
  const Config config = load();
  EXPECT_EQ(config.mode, Mode::frozen);
  EXPECT_EQ(config.cache_dir, "/a b");
  EXPECT_THAT(config.problems, ElementsAre(AllOf(HasSubstr("CMPSHIM_LOG"), HasSubstr(R"("\u201coff\u201d")"))));
}

TEST_F(Configuring, ExemptionsMayBeAListOrOneText) {
  for (const char* value : {"['libcufft', 'my_*']", "'libcufft, my_*'", "[\n'libcufft',\n'my_*',\n]"})
    EXPECT_THAT(load(fmt::format("rewrite_exempt = {}", value)).rewrite_exempt, ElementsAre("libcufft", "my_*"));
  const Config none = load("rewrite_exempt = [ # none\n]");
  EXPECT_TRUE(none.rewrite_exempt.empty() && none.problems.empty());
  variables["CMPSHIM_REWRITE_EXEMPT"] = "a,b";
  EXPECT_THAT(load("rewrite_exempt = 'c'").rewrite_exempt, ElementsAre("a", "b"));
}

TEST_F(Configuring, TheShippedFileChangesNothing) {
  const Config config = load(contents("config/config.toml"));
  EXPECT_THAT(contents("config/config.toml"), HasSubstr("[[pin]]")) << "run this from the source folder";
  EXPECT_THAT(config.problems, IsEmpty());
  EXPECT_THAT(config.pins, IsEmpty());
}

TEST_F(Configuring, EachFaultIsOneProblemWithFileLineAndCause) {
  const std::vector<std::array<std::string, 3>> faults{
      {"precison = 'fast'", ":2: ", "\"precison\": unknown key"},
      {"precision = 'quick'", ":2: ", "\"quick\" is not one of exact, balanced, fast"},
      {"tune_budget = -1", ":2: ", "seconds"},
      {"scratch_mb = 1.5", ":2: ", "whole number of MiB"},
      {"tune_budget = nan", ":2: ", "seconds"},
      {"tune_budget = '2 min'", ":2: ", "seconds"},
      {"allow_unguarded = 'perhaps'", ":2: ", "true or false"},
      {"log = ['info']", ":2: ", "one word"},
      {"rewrite = 'always'", ":2: ", "auto, off"},
      {"rewrite_exempt = ['/usr/lib/libcufft.so']", ":2: ", "without its folder"},
      {"cache_dir = '~/x'", ":2: ", "HOME"},
      {"[pin]\nuse = 'vendor'", ":2: ", "[[pin]]"},
      {"[[pin]]\nop = 'gemm'", ":2: ", "needs use"},
      {"[[pin]]\nuse = 'vendor'\nrows = 3", ":4: ", "a pin's keys are"},
      {"[[pin]]\nuse = 'vendor'\nlog = 'info'", ":4: ", "above the first [[pin]]"},
      {"[[pin]]\nm = { min = 9, max = 1 }\nuse = 'vendor'", ":3: ", "min is above max"},
      {"[[pin]]\nm = { from = 9 }\nuse = 'vendor'", ":3: ", "not min or max"},
      {"[[pin]]\nn = 'big'\nuse = 'vendor'", ":3: ", "needs a size"},
      {"[[pin]]\ndtype = 'int8'\nuse = 'vendor'", ":3: ", "f16, bf16, f32"},
  };
  for (const auto& [text, line, cause] : faults) {
    const Config config = load("mode = 'frozen'\n" + text);
    EXPECT_THAT(config.problems, ElementsAre(AllOf(HasSubstr("named.toml" + line), HasSubstr(cause)))) << text;
    EXPECT_EQ(config.mode, Mode::frozen) << "the rest of the file holds";
    EXPECT_THAT(config.pins, IsEmpty());
  }
}

TEST_F(Configuring, AFileThatIsNotTomlIsIgnoredAndTheOtherLayersHold) {
  write("etc.toml", "mode = 'frozen'");
  const std::string deep(100000, '[');
  std::string dotted;
  for (int i = 0; i < 50000; ++i) dotted += "a.";
  for (const std::string& text :
       {std::string("log = info"), std::string("report = 'caf\xe9'"), std::string("x = { a = [ ], a.b = 1 }"),
        std::string("log = \"info"), std::string("mode = 'auto'"), "x = " + deep, "x = ['#', \"\"\"a\"\"\"\", " + deep,
        dotted + "a = 1"}) {
    const Config config = load("mode = 'custom'\n" + text + "\n");
    EXPECT_THAT(config.problems, ElementsAre(AllOf(HasSubstr("named.toml:2: "), HasSubstr("the file is ignored"),
                                                   testing::Not(HasSubstr("\n")))))
        << text.substr(0, 30);
    EXPECT_EQ(config.mode, Mode::frozen);
  }
}

TEST_F(Configuring, BracketsInCommentsAndStringsAreNotNesting) {
  const std::string brackets(100, '[');
  EXPECT_THAT(load("# it's " + brackets + "\nreport = \"\\\"" + brackets + "\"").problems, IsEmpty());
}

TEST_F(Configuring, WhatIsNoReadableFileIsNamed) {
  EXPECT_THAT(load(std::string("\xff\xfem\0", 4)).problems, ElementsAre(HasSubstr("UTF-16")));
  EXPECT_THAT(load(std::string(300000, '#')).problems, ElementsAre(HasSubstr("limit of 256 KiB")));
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  for (const auto& [name, cause] :
       {std::pair("missing", "no such file"), {"pipe", "not a regular file"}, {".", "not a regular file"}}) {
    variables["CMPSHIM_CONFIG"] = folder / name;
    EXPECT_THAT(load().problems, ElementsAre(HasSubstr(cause)));
  }
}

TEST_F(Configuring, ABadVariableIsNamedAndTheFileHolds) {
  variables["CMPSHIM_MODE"] = "turbo";
  const Config config = load("mode = 'frozen'");
  EXPECT_THAT(config.problems, ElementsAre(HasSubstr("CMPSHIM_MODE: \"turbo\" is not one of auto, frozen")));
  EXPECT_EQ(config.mode, Mode::frozen);
}

}  // namespace
}  // namespace cmpshim::test
