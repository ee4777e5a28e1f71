// Softmax along an axis that is not the last. A team of warps takes 32 neighbouring columns, and shares their length.
//
// A thread takes its values in batches, with a running top and sum. It keeps the last batch, and reads the rest again.
#include "kernels/core/streaming.cuh"

namespace cmpshim {

inline constexpr int kColumnWarps = 8;
inline constexpr int kColumnBatch = 16;

/// A thread's start costs as much as several values, so short columns get fewer threads.
constexpr int column_team_log2(std::int64_t length) { return length > 64 ? 3 : length > 32 ? 2 : length > 16 ? 1 : 0; }

template <class T, class Output>
CMPSHIM_KERNEL(32 * kColumnWarps, 4)
void softmax_columns(const SoftmaxCall call) {
  auto& scratch = shared_memory<float[2][kColumnWarps][32]>();
  const int lane = thread_index() % 32;
  const int warp = thread_index() / 32;
  const int team_log2 = column_team_log2(call.length);
  const int team = 1 << team_log2;
  const int member = warp & (team - 1);
  const std::int64_t wanted = ((std::int64_t{block_index()} * kColumnWarps + warp) >> team_log2) * 32 + lane;
  const std::int64_t column = smaller(wanted, call.outer * call.inner - 1);
  const std::int64_t start = column + (column / call.inner * (call.length - 1) + member) * call.inner;
  const std::int64_t step = call.inner << team_log2;
  const int own = (static_cast<int>(call.length) - member + team - 1) >> team_log2;

  float values[kColumnBatch];
  const auto load = [&](int first) {
    const auto* from = static_cast<const typename T::Bits*>(call.x) + start + first * step;
    typename T::Bits bits[kColumnBatch];
#pragma unroll
    for (int i = 0; i < kColumnBatch; ++i, from += step)
      bits[i] = first + i < own ? load_readonly(from) : from_float<T>(-kInfinity);
#pragma unroll
    for (int i = 0; i < kColumnBatch; ++i) values[i] = to_float<T>(bits[i]);
  };
  const auto reduce = [&](float value, float(&shares)[kColumnWarps][32], auto combine) {
    if (team == 1) return value;
    shares[warp][lane] = value;
    barrier();
    value = shares[warp - member][lane];
    for (int w = 1; w < team; ++w) value = combine(value, shares[warp - member + w][lane]);
    return value;
  };
  const auto weight = [](float x, float top) { return approx_exp(add(x, -exponent_base(top))); };

  const int last = (own - 1) & -kColumnBatch;
  float own_top = -kInfinity;
  float sum = 0;
#pragma unroll 1
  for (int first = 0; first <= last; first += kColumnBatch) {
    load(first);
    const float before = own_top;
#pragma unroll
    for (const float x : values) own_top = fmaxf(own_top, x);
    sum = mul(sum, weight(before, own_top));
#pragma unroll
    for (const float x : values) sum = add(sum, weight(x, own_top));
  }
  const float top = reduce(own_top, scratch[0], Larger());
  const float scale = approx_reciprocal(reduce(mul(sum, weight(own_top, top)), scratch[1], Plus()));
#pragma unroll 1
  for (int first = last; first >= 0 && column == wanted; first -= kColumnBatch) {
    if (first < last) load(first);
    auto* to = static_cast<typename Output::Bits*>(call.y) + start + first * step;
#pragma unroll
    for (int i = 0; i < kColumnBatch; ++i, to += step) {
      if (first + i >= own) break;
      *to = from_float<Output>(mul(gradual_exp2(mul(add(values[i], -top), kLog2E)), scale));
    }
  }
}

namespace {

struct Columns {
  using OpCall = SoftmaxCall;

  static std::int64_t blocks(const SoftmaxCall& c) {
    return ceil_div<std::int64_t>(c.outer * c.inner, 32 * kColumnWarps >> column_team_log2(c.length));
  }
  static bool supports(const SoftmaxCall& c) {
    return c.inner > 1 && c.length <= kLongestPlainSum && blocks(c) <= kLargestGrid;
  }
  static Work work(const SoftmaxCall& c, Sms /*sms*/) {
    const double passes = c.length > kColumnWarps * kColumnBatch ? 1.5 : 1;
    return streaming_work(passes * c.least_bytes(), 6 * static_cast<double>(c.elements()));
  }

  static int queue(const SoftmaxCall& c, Scratch /*scratch*/) {
    return for_type(c.type, [&]<class T>(T) {
      return launch(c.output == c.type ? softmax_columns<T, T> : softmax_columns<T, F32>, blocks(c), 32 * kColumnWarps,
                    c.stream, c);
    });
  }
};

}  // namespace

void add_column_softmax(std::vector<Candidate>& list) {
  add_for_each_type<Columns>(list, Op::softmax, "softmax_columns");
}

}  // namespace cmpshim
