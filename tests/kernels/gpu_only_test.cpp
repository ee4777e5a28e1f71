// What the emulator is too slow for, or cannot show.
#include <fmt/format.h>

#include <algorithm>

#include "kernels/device/cuda_device.hpp"
#include "tests/kernels/every_kernel.hpp"
#include "tests/support/kernel_test.hpp"
#include "tests/support/launch.hpp"
#include "tests/support/problems/problem.hpp"

namespace cmpshim::test {
namespace {

using OnGpu = KernelTest;

TEST_F(OnGpu, ProbeGivesPlausibleRates) {
  const Rates rates = open_current_device()->measured_rates();
  for (const double rate : rates.per_sm.values) EXPECT_GT(rate, 0);
  // No known card throttles HFMA2, and no SM has more than 128 lanes of it.
  EXPECT_FALSE(rates.throttled[index_of(Family::hfma2)]);
  EXPECT_LT(rates.per_sm[Family::hfma2_mma], 128 * 4e9);
  EXPECT_GT(rates.bytes_per_second, 5e10);
}

TEST_F(OnGpu, RowsMoreThan2To31ElementsApart) {
  constexpr std::int64_t kRows = 16;
  constexpr std::int64_t kCols = 1 << 20;
  constexpr std::int64_t kLeading = 150'000'000;
  constexpr std::int64_t kLast = (kRows - 1) * kLeading;
  static_assert(kLast > std::int64_t{1} << 31);
  const auto output = allocate((kLast + kCols) * 2);
  if (output == nullptr) GTEST_SKIP() << "needs 4.5 GB of GPU memory";
  Random random(1);
  const Tensor a(DType::f16, {1, kRows, 8}, {8, 1, 0}, 0, constant(1), random);
  const Tensor b(DType::f16, {1, 1, 8}, {0, 1, 0}, 0, constant(0.25), random);
  GemmCall call = packed_gemm(DType::f16, kRows, kCols, 8);
  call.problem.b.row = 0;
  call.problem.d.row = kLeading;
  call.a = a.data();
  call.b = b.data();
  call.d = output.get();

  auto* last_row = static_cast<std::uint16_t*>(output.get()) + kLast;
  for (const Candidate& kernel : all_candidates()) {
    if (!kernel.is_ours() || kernel.op != Op::gemm || kernel.dtype != DType::f16 || !kernel.supports(call)) continue;
    std::vector<std::uint16_t> row(kCols);
    copy(last_row, row.data(), kCols * 2);
    ASSERT_EQ(launch_with_scratch(kernel, call), 0);
    copy(row.data(), last_row, kCols * 2);
    constexpr std::uint16_t kTwo = 0x4000;
    EXPECT_EQ(std::ranges::count(row, kTwo), kCols) << kernel.name;
  }
}

/// A packed tensor of a call, which has a part for each entry of the batch.
struct Batched {
  void** pointer;
  std::int64_t elements;
  int element_bytes;
  bool is_output = false;

  [[nodiscard]] std::int64_t bytes() const { return elements * element_bytes; }
};

Batched input(const void*& pointer, std::int64_t elements, DType type) {
  return {const_cast<void**>(&pointer), elements, size_of(type)};
}
Batched input(void*& pointer, std::int64_t elements, DType type) { return {&pointer, elements, size_of(type)}; }
Batched output(void*& pointer, std::int64_t elements, DType type) { return {&pointer, elements, size_of(type), true}; }

/// Each multiplies a call's batch, and returns its tensors at their former size, the main output first. Nothing if the
/// call is not of a kind that can be repeated.
struct Repeat {
  std::int64_t times;
  using Tensors = std::vector<Batched>;

  template <class Count>
  Tensors with(Count& batch, Tensors tensors) const {
    batch *= times;
    return tensors;
  }

  Tensors operator()(GemmCall& c) const {
    GemmProblem& p = c.problem;
    if (c.bias != nullptr || c.beta.value != 0 || c.beta.device != nullptr) return {};
    Tensors tensors{output(c.d, p.batch * p.d.batch, p.output), input(c.a, p.batch * p.a.batch, p.input)};
    // For a few rows, a B for each copy would be many times the output.
    if (p.batch == 1 && p.m <= 16) p.b.batch = 0;
    if (p.b.batch != 0) tensors.push_back(input(c.b, p.batch * p.b.batch, p.input));
    return with(p.batch, tensors);
  }
  Tensors operator()(ConvCall& c) const {
    ConvProblem& p = c.problem;
    if (c.beta != 0) return {};
    return with(p.batch, {output(c.y, p.batch * p.y.n, p.type), input(c.x, p.batch * p.x.n, p.type)});
  }
  /// More images would only make longer sums, so it repeats the groups of one.
  Tensors operator()(WgradCall& c) const {
    ConvProblem& p = c.problem;
    if (c.beta != 0 || p.batch > 1 || p.x.n != p.x.c * p.groups * p.in_channels ||
        p.y.n != p.y.c * p.groups * p.out_channels)
      return {};
    if (p.x.c == 1 || p.y.c == 1 || times * p.groups > 1 << 30) return {};
    Batched filter = input(c.w, p.groups * p.w_group, p.type);
    filter.is_output = true;
    return with(p.groups, {filter, input(c.x, p.x.n, p.type), input(c.y, p.y.n, p.type)});
  }
  Tensors operator()(AttentionBackwardCall& c) const {
    const std::int64_t rows = c.units() * c.group * c.queries;
    const std::int64_t keys = c.units() * c.keys;
    Tensors tensors{output(c.d_q.data, rows * c.dim, c.type),
                    output(c.d_k.data, keys * c.dim, c.type),
                    output(c.d_v.data, keys * c.value_dim, c.type),
                    input(c.d_out.data, rows * c.value_dim, c.type),
                    {reinterpret_cast<void**>(&c.log_sums), rows, sizeof(float)}};
    for (Batched tensor : (*this)(c.forward())) tensors.emplace_back(tensor).is_output = false;
    return tensors;
  }
  Tensors operator()(AttentionCall& c) const {
    const std::int64_t rows = c.units() * c.group * c.queries;
    Tensors tensors{output(c.out.data, rows * c.value_dim, c.type), input(c.q.data, rows * c.dim, c.type),
                    input(c.k.data, c.units() * c.keys * c.dim, c.type),
                    input(c.v.data, c.units() * c.keys * c.value_dim, c.type)};
    if (c.mask_kind == MaskKind::boolean) tensors.push_back({&c.mask.data, rows * c.keys, 1});
    if (c.mask_kind == MaskKind::additive) tensors.push_back(input(c.mask.data, rows * c.keys, c.mask_type));
    return with(c.batch, tensors);
  }
  Tensors operator()(NormCall& c) const {
    return with(c.rows, {output(c.y, c.rows * c.length, c.type), input(c.x, c.rows * c.length, c.type)});
  }
  Tensors operator()(SoftmaxCall& c) const {
    return with(c.outer, {output(c.y, c.elements(), c.output), input(c.x, c.elements(), c.type)});
  }
  Tensors operator()(PointwiseCall& c) const {
    if (c.rows > 1 || (c.x != nullptr && c.x == c.y)) return {};
    return with(c.length, {output(c.y, c.length, c.type), input(c.x, c.length, c.type)});
  }
  Tensors operator()(ResampleCall& c) const {
    const std::int64_t pixels = c.axis[0].in * c.axis[1].in * c.axis[2].in;
    return with(c.batch, {output(c.y, c.outputs(), c.type), input(c.x, c.batch * pixels * c.channels, c.type)});
  }
  /// The faults are one more than the matrices, so the test gives them room itself.
  Tensors operator()(EighCall& c) const {
    if (!c.wants_vectors) return {};
    return with(c.batch, {output(c.vectors, c.batch * c.n * c.n, c.type), input(c.a, c.batch * c.n * c.n, c.type),
                          output(c.values, c.batch * c.n, c.is_double() ? DType::f64 : DType::f32)});
  }
  Tensors operator()(SvdCall& c) const {
    if (c.vectors == Vectors::none) return {};
    return with(c.batch, {output(c.u.data, c.batch * c.m * c.left_vectors(), c.type),
                          output(c.vh.data, c.batch * c.n * c.n, c.type),
                          input(c.a.data, c.batch * c.m * c.n, c.type),
                          output(c.values, c.batch * c.n, real_of(c.type)),
                          {reinterpret_cast<void**>(&c.faults), c.batch, sizeof(int), true}});
  }
  Tensors operator()(QrCall& c) const {
    if (c.vectors == Vectors::none) return {};
    return with(c.batch,
                {output(c.q.data, c.batch * c.m * c.inner(), c.type),
                 output(c.r.data, c.batch * c.inner() * c.n, c.type), input(c.a.data, c.batch * c.m * c.n, c.type)});
  }
  Tensors operator()(LstsqCall& c) const {
    return with(c.batch, {output(c.x.data, c.batch * c.longer() * c.rhs, c.type),
                          input(c.a.data, c.batch * c.m * c.n, c.type),
                          input(c.b.data, c.batch * c.m * c.rhs, c.type),
                          {reinterpret_cast<void**>(&c.faults), c.batch, sizeof(int), true}});
  }
};

struct Size {
  const char* name;
  std::int64_t copies;   ///< at least
  std::int64_t outputs;  ///< at least
  double bytes;          ///< at most

  /// 0 if the call cannot be made so large within the bytes.
  [[nodiscard]] std::int64_t times_for(Call call) const {
    const auto tensors = std::visit(Repeat{1}, call);
    if (tensors.empty() || (outputs > 0 && tensors.front().elements < 64)) return 0;
    const std::int64_t times = std::max(copies, outputs / tensors.front().elements + 3);
    double all = 0;
    for (const Batched& tensor : tensors) all += times * tensor.bytes();
    return all <= bytes ? times : 0;
  }
};

std::ostream& operator<<(std::ostream& out, const Size& size) { return out << size.name; }

/// Each problem is a small random one, repeated.
class Large : public KernelTest, public testing::WithParamInterface<Size> {
 protected:
  void check(const Candidate& kernel, const Problem& problem, char* memory) const {
    const std::int64_t times = GetParam().times_for(problem.call);
    SCOPED_TRACE(fmt::format("{} on {} times {}", kernel.name, times, describe(problem.call)));
    Call call = problem.call;
    const auto tensors = std::visit(Repeat{times}, call);
    std::vector<void*> originals;
    for (const Batched& tensor : tensors) {
      originals.push_back(std::exchange(*tensor.pointer, memory));
      copy(memory, originals.back(), tensor.bytes());
      for (std::int64_t done = 1; done < times; done *= 2)
        copy(memory + done * tensor.bytes(), memory, std::min(done, times - done) * tensor.bytes());
      memory += ceil_div<std::int64_t>(times * tensor.bytes(), 256) * 256;
    }
    Buffer faults;
    if (auto* eigh = std::get_if<EighCall>(&call)) {
      set_bytes(eigh->faults, 0, (eigh->batch / times + 1) * sizeof(int));
      faults = Buffer((eigh->batch + 1) * sizeof(int));
      eigh->faults = reinterpret_cast<int*>(faults.data());
    }
    ASSERT_EQ(launch_with_scratch(kernel, call), 0);
    EXPECT_TRUE(kernel.op != Op::eigh || std::ranges::max(faults.read()) == 0);

    // An index that wraps in 32 bits leaves NaN in the last copies, or in those past 2^31 or 2^32 bytes.
    for (const std::int64_t index : {std::int64_t{0}, times / 3, times / 2 + 1, times - 3, times - 1}) {
      SCOPED_TRACE(fmt::format("copy {}", index));
      for (std::size_t t = 0; t < tensors.size(); ++t) {
        if (tensors[t].is_output)
          copy(originals[t], static_cast<char*>(*tensors[t].pointer) + index * tensors[t].bytes(), tensors[t].bytes());
      }
      problem.judge(kernel);
    }
  }
};

TEST_P(Large, ProblemsAreRight) {
  const Size& size = GetParam();
  const auto memory = allocate(static_cast<std::size_t>(size.bytes) + 4096);
  if (memory == nullptr) GTEST_SKIP() << "needs " << size.bytes / 1e9 << " GB of GPU memory";
  for (const Candidate& kernel : every_kernel()) {
    // Attention's gradients keep the forward pass's tensors too.
    const int large_tensors = kernel.name.find("backward") == std::string::npos ? 2 : 4;
    if (size.outputs * large_tensors * size_of(kernel.dtype) > size.bytes) continue;
    Draw draw{Random(std::hash<std::string>()(kernel.name)), Theme::ordinary, true, true};
    const auto problem = problem_for(kernel, draw, [&](Call call) {
      const std::int64_t times = size.times_for(call);
      return times > 0 && !std::visit(Repeat{times}, call).empty() && kernel.supports(call);
    });
    fmt::print(stderr, "{}: {}\n", kernel.name, problem ? describe(problem->call) : "refused");
    if (problem) check(kernel, *problem, static_cast<char*>(memory.get()));
    // Kernels that split a sum are for problems that leave the card idle, and one row stops at 2^31 outputs.
    const bool may_refuse = kernel.name.ends_with("few_ranges") || kernel.name.ends_with("rows1");
    EXPECT_TRUE(problem || may_refuse) << kernel.name << " takes none";
  }
}

INSTANTIATE_TEST_SUITE_P(Sizes, Large,
                         testing::Values(Size{"batch_of_70000", 70'000, 0, 5e9},
                                         Size{"more_than_2_to_the_31_outputs", 1, std::int64_t{1} << 31, 18e9}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace cmpshim::test
