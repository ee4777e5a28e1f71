// The kernels that tuning relies on.
#include "kernels/device/verification.hpp"

#include <cmath>

#include "kernels/candidates.hpp"
#include "shim/dispatch/verify.hpp"
#include "tests/support/gemm_fixture.hpp"
#include "tests/support/kernel_test.hpp"

namespace cmpshim::test {
namespace {

class Verifying : public KernelTest {
 protected:
  const cmpshim::Reference reference = reference_for(GemmCall());

  template <class F>
  Verification after(F queue) {
    Verification results{};
    const auto memory = allocate(sizeof results);
    copy(memory.get(), &results, sizeof results);
    queue(static_cast<Verification*>(memory.get()));
    copy(&results, memory.get(), sizeof results);
    return results;
  }

  std::uint32_t seen_in(const GemmCase& spec) {
    const GemmFixture fixture(spec, DType::f16);
    return after([&](Verification* r) { ASSERT_EQ(reference.scan(fixture.call(), r), 0); }).seen;
  }
};

TEST_F(Verifying, ScanIgnoresPadding) {
  EXPECT_EQ(seen_in({.b_along_k = false, .pad = 3}), kNonzeroInFirst | kNonzeroInSecond);
}

TEST_F(Verifying, ScanFindsZeros) {
  EXPECT_EQ(seen_in({.a = constant(0)}), kNonzeroInSecond);
  EXPECT_EQ(seen_in({.alpha = 0}), 0);
}

TEST_F(Verifying, ScanFindsOneInfInTheLastPlace) {
  const Fill fill = [](auto row, auto k, Random&) { return row == 31 && k == 63 ? INFINITY : 1; };
  EXPECT_TRUE(seen_in({.a = fill}) & kNotFinite);
  EXPECT_TRUE(seen_in({.b = fill, .b_along_k = false}) & kNotFinite);
}

TEST_F(Verifying, ATrialInScratchMatchesItsTermsAndLeavesTheOutputAlone) {
  const std::vector<Candidate> candidates = all_candidates();
  for (const bool arrays : {false, true}) {
    const GemmFixture fixture(
        {.batch = 3, .alpha = 2, .beta = 3, .pad = 1, .offset = 1, .bias = true, .pointer_arrays = arrays}, DType::f32);
    const std::vector<double> before = fixture.output();
    Call trial = fixture.call();
    const auto scratch = allocate(reference.trial_bytes(trial));
    const Verification results = after([&](Verification* r) {
      ASSERT_EQ(reference.redirect(trial, scratch.get()), 0);
      ASSERT_EQ(reference.terms(fixture.call(), r), 0);
      ASSERT_EQ(reference.samples(fixture.call(), trial, nullptr), 0);
      ASSERT_EQ(find_candidate(candidates, "f32_split_32x64")->launch(trial, {}), 0);
      ASSERT_EQ(reference.samples(trial, trial, r), 0);
    });
    for (int i = 0; i < kSamples; ++i) {
      ASSERT_EQ(results.observed[i], results.terms[i].sum);
      ASSERT_GT(results.terms[i].magnitudes, std::abs(results.terms[i].sum));
    }
    EXPECT_EQ(fixture.output(), before);
  }
}

TEST_F(Verifying, AnOutputThatATrialDoesNotWriteShowsAsNan) {
  const GemmFixture fixture({.beta = 1}, DType::f16);
  GemmCall call = fixture.call();
  call.beta.value = 0;
  const Verification results = after([&](Verification* r) {
    ASSERT_EQ(reference.samples(call, call, nullptr), 0);
    ASSERT_EQ(reference.samples(call, call, r), 0);
  });
  for (const float value : results.observed) ASSERT_TRUE(std::isnan(value));
}

}  // namespace
}  // namespace cmpshim::test
