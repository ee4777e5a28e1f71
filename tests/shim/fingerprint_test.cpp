// A table's name hashes its candidates' names in their order. So a reordered list would orphan every user's table.
#include <gmock/gmock.h>

#include "interpose/torch/abi.hpp"
#include "kernels/candidates.hpp"
#include "shim/call/problem.hpp"
#include "tests/shim/fakes.hpp"

namespace cmpshim::test {
namespace {

class Released : public FakeTest {
 protected:
  Config frozen() const { return {.mode = Mode::frozen, .cache_dir = folder, .rewrite = Rewrite::off}; }

  FakeDevice device;
  Session session{frozen(), all_candidates(), sink()};
  const Library cublas{"cublas13.1.0", {Op::gemm}, kCublasKernelRevision};
};

TEST_F(Released, EveryCandidateThatAPinMayNameStillExists) {
  std::ifstream names("tests/data/surface/candidates.txt");
  int count = 0;
  for (std::string name; names >> name; ++count) EXPECT_NE(find_candidate(session.candidates, name), nullptr) << name;
  EXPECT_GT(count, 100);
}

/// Change these only together with the kernels that they stand for.
TEST_F(Released, TheTablesKeepTheirNames) {
  const Library cudnn{"cudnn9.19.0", {Op::conv}, kCudnnKernelRevision};
  const Library torch{"torch2.11.0", torch::packed_ops(), kTorchKernelRevision};
  EXPECT_EQ(Dispatcher(session, device, cublas).fingerprint(), "sm75-56sm-ffma+tensor-cublas13.1.0-5ac9c357");
  EXPECT_EQ(Dispatcher(session, device, cudnn).fingerprint(), "sm75-56sm-ffma+tensor-cudnn9.19.0-34f8320d");
  EXPECT_EQ(Dispatcher(session, device, torch).fingerprint(), "sm75-56sm-ffma+tensor-torch2.11.0-44c2291b");
}

TEST_F(Released, ATableHasAnotherNameOnlyWhereTheVendorsFfmaIsSplit) {
  const auto name = [&](Precision precision, std::optional<Card> card) {
    Session rewriting({.precision = precision, .assume_card = card, .cache_dir = folder, .rewrite = Rewrite::automatic},
                      all_candidates(), sink());
    return Dispatcher(rewriting, device, cublas).fingerprint();
  };
  EXPECT_EQ(name(Precision::balanced, {}), "sm75-56sm-ffma+tensor-cublas13.1.0+rewritten-5ac9c357");
  EXPECT_EQ(name(Precision::exact, {}), "sm75-56sm-ffma+tensor-cublas13.1.0-5ac9c357");
  EXPECT_THAT(name(Precision::balanced, parse_name<Card>("40hx")),
              testing::StartsWith("sm75-56sm-as_40hx-cublas13.1.0-"));
}

/// The file has three lines for each problem: as it is typed, as it is described, and its key.
TEST_F(Released, EachOperationKeepsItsKeysAndReadsThemBack) {
  std::ifstream lines("tests/data/surface/keys.txt");
  std::set<std::size_t> kinds;
  for (std::string typed, exact, key; getline(lines, typed) && getline(lines, exact) && getline(lines, key);) {
    const Call call = parse_problem(typed).call;
    EXPECT_EQ(describe(call), exact);
    EXPECT_EQ(key_text(call), key);
    const std::string recorded = key + exact.substr(exact.find(' ', exact.find(' ') + 1));
    EXPECT_EQ(describe(parse_problem(recorded).call), exact);
    kinds.insert(call.index());
  }
  EXPECT_EQ(kinds.size(), kKindNames.size());
}

TEST_F(Released, ALineOfTheFirstReleaseStillDecidesWithRewritingOnOrOff) {
  write(
      "sm75-56sm-ffma+tensor-cublas13.1.0-5ac9c357.jsonl",
      R"({"format":1,"key":"gemm f16 m=1024 n=1024 k=1024 batch=1 out=f16 layout=kkn aligned=1 arrays=0 beta=0 bias=0 )"
      R"(activation=none math=f32 precision=balanced among=all","problem":"gemm f16 m=1000 n=1000 k=1000 batch=1",)"
      R"("use":"vendor","us":{"f16_half2_64x64":9.5,"vendor":1.5}})"
      "\n");
  Session rewriting({.cache_dir = folder, .rewrite = Rewrite::automatic}, all_candidates(), sink());
  for (Session* each : {&session, &rewriting}) {
    const Choice choice = Dispatcher(*each, device, cublas).dispatch(fake_call(), Vendor(&kFakeVendor)).choice;
    EXPECT_EQ(choice.candidate, nullptr);
    EXPECT_EQ(choice.reason, Reason::table);
  }
  EXPECT_EQ(rewriting.report.tuning_seconds(), 0);
}

TEST_F(Released, AnInheritedResultYieldsToTheTablesOwnAndIsNeverChanged) {
  Table older(folder, "older", session.log);
  older.store("key", "problem", {"first", {{"first", 1}}});
  Table newer(folder, "newer", session.log, "older");
  EXPECT_TRUE(newer.find("key").value().quick) << "`cmpshim tune` tunes it again";
  newer.store("key", "problem", {"second", {{"second", 1}}});
  EXPECT_EQ(Table(folder, "newer", session.log, "older").find("key").value().use, "second");
  EXPECT_EQ(Table(folder, "older", session.log).find("key").value().use, "first");
}

}  // namespace
}  // namespace cmpshim::test
