// No line of a table can select a candidate that may not run the call.
#include "kernels/candidates.hpp"
#include "shim/call/problem.hpp"
#include "tests/files/tables.hpp"

namespace cmpshim::test {
namespace {

class Preferences : public Tables {
 protected:
  static std::string edited_line(const std::string& key, const std::string& use, const std::string& times) {
    return fmt::format(R"({{"format":1,"key":"{}","use":"{}","us":{{{}}}}})", key, use, times) + "\n";
  }
};

/// Said again here, apart from `rejection_reason`.
bool may_run(const Candidate& c, const Call& call, Precision precision) {
  const CallInfo info = info_of(call);
  const bool is_pedantic = info.math == VendorMath::f32_pedantic;
  return c.is_ours() && c.op == info.op && c.dtype == info.input &&
         c.precision <= (is_pedantic ? Precision::exact : precision) && c.supports(call);
}

TEST_F(Preferences, NoNameOfAnyOperationSelectsWhatMayNotRun) {
  const std::vector<Candidate> candidates = all_candidates();
  for (const Candidate& c : candidates) std::ofstream(file, std::ios::app) << edited_line(c.name, c.name, "");
  Table table = open();
  std::vector<Ranking> rankings;
  rankings.reserve(candidates.size());
  for (const Candidate& c : candidates) rankings.push_back(ranking_of(table.find(c.name).value(), candidates));

  for (const char* problem :
       {"gemm f16 m=512 n=512 k=512", "gemm f32 m=1 n=63 k=257 aligned=0", "gemm f16 m=99 n=99 k=99 math=f32_pedantic",
        "gemm bf16 m=64 n=64 k=64 layout=mnn out=f32", "conv f16 cin=64 cout=64 size=32x32 filter=3x3 pad=1",
        "conv f32 cin=8 cout=8 size=9x9 filter=5x5 stride=2 groups=8", "attention f16 q=77 kv=77 dim=160",
        "attention f32 q=1 kv=900 dim=64", "norm bf16 rows=8 length=4096", "softmax f16 length=77 inner=3",
        "pointwise f32 elements=4096", "pointwise f16 function=cubic axes=2 channels=3 in=64 out=256"}) {
    const Call call = parse_problem(problem).call;
    int honoured = 0;
    for (const Precision precision : {Precision::exact, Precision::balanced, Precision::fast}) {
      Config config;
      config.precision = precision;
      const FakeDevice device;
      const SelectionContext selection(config, candidates, device.info(), [&] { return device.rates; });
      const Request request = make_request(selection, call);
      for (const Ranking& ranking : rankings) {
        const Choice choice = decide(selection, request, &ranking);
        honoured += choice.reason == Reason::table ? 1 : 0;
        ASSERT_TRUE(choice.candidate == nullptr || may_run(*choice.candidate, call, precision))
            << problem << " at " << name_of(precision) << " got " << choice.candidate->name;
      }
    }
    EXPECT_GT(honoured, 0) << problem;
  }
}

TEST_F(Preferences, NoTimeMakesTheDispatcherRunWhatMayNotRun) {
  // At `balanced`, "long" is too loose, "narrow" takes fewer rows, and the vendor's fp16 modes are unguarded.
  for (const char* barred : {"long", "narrow", "vendor_f16", "vendor_f16_pedantic", "LONG", "custom", ""}) {
    for (const char* time : {"0", "-0.0", "-1", "-1e308", "1e-320", "1e308", "1e999", "NaN", "null", "\"0\""}) {
      Config config;
      config.cache_dir = folder;
      config.mode = Mode::frozen;
      Session session(config, fake_candidates(), sink());
      FakeDevice device;
      Dispatcher dispatcher(session, device, {"cublas13.0.0", {Op::gemm}, 1});
      const Call call = fake_call();
      const SelectionContext selection(config, session.candidates, device.info(), [&] { return device.rates; });
      write(dispatcher.fingerprint() + ".jsonl", edited_line(table_key(make_request(selection, call)), barred,
                                                             fmt::format(R"("{}":{},"split":5)", barred, time)));
      world.real_runs.clear();
      complete(dispatcher, call);
      // A line whose time is no number is skipped, and the prediction holds.
      const bool is_read = std::ranges::count(names("1e999", "NaN", "null", "\"0\""), time) == 0;
      EXPECT_THAT(world.real_runs, testing::ElementsAre(is_read ? "split" : "half2")) << barred << " " << time;
    }
  }
}

}  // namespace
}  // namespace cmpshim::test
