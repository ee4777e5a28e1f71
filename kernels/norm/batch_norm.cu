// Batch norm with stored statistics.
//
// A thread takes several units that are `span` elements apart. Where channels come last, that is a whole number of
// pixels, so that it works out their channels' terms once.
#include "kernels/core/divisor.cuh"
#include "kernels/core/streaming.cuh"
#include "kernels/core/vectors.cuh"

namespace cmpshim {

inline constexpr int kBatchNormThreads = 128;
inline constexpr int kBatchNormUnits = 4;

struct BatchNormParams {
  NormCall call;
  Divisor span, inner, channels;
  int elements;
};

/// A unit lies in one channel, or with `Across`, in consecutive ones.
template <class T, int Width, bool Across>
CMPSHIM_KERNEL(kBatchNormThreads, 1)
void batch_norm_kernel(const BatchNormParams params) {
  constexpr int kChannels = Across ? Width : 1;
  const NormCall& call = params.call;
  int group = (static_cast<int>(block_index()) * kBatchNormThreads + thread_index()) * Width;
  const int within = params.span.take(group);
  const int first = group * kBatchNormUnits * params.span.value + within;
  RawVector<T, Width> raw[kBatchNormUnits];
#pragma unroll
  for (int u = 0; u < kBatchNormUnits; ++u) {
    raw[u].load(call.x, smaller(first + u * params.span.value, params.elements - Width));
  }

  float mean[kChannels];
  float scale[kChannels];
  float bias[kChannels];
  int known = -1;
#pragma unroll
  for (int u = 0; u < kBatchNormUnits; ++u) {
    const int at = first + u * params.span.value;
    if (at >= params.elements) return;
    int plane = params.inner.quotient(at);
    if (const int channel = params.channels.take(plane); u == 0 || (!Across && channel != known)) {
      const auto read = [&](const void* from, DType type, float otherwise, float(&to)[kChannels]) {
        fill(to, otherwise);
        if (from != nullptr && type == DType::f32) load_vector<F32>(from, channel, to);
        if (from != nullptr && type != DType::f32) load_vector<T>(from, channel, to);
      };
      float weight[kChannels];
      read(call.mean, call.statistics_type, 0, mean);
      read(call.variance, call.statistics_type, 1, scale);
      read(call.weight, call.affine_type, 1, weight);
      read(call.bias, call.affine_type, 0, bias);
#pragma unroll
      for (int i = 0; i < kChannels; ++i) scale[i] = mul(weight[i], approx_inverse_root(add(scale[i], call.epsilon)));
      known = channel;
    }
    float values[Width];
    raw[u].widen(values);
#pragma unroll
    for (int i = 0; i < Width; ++i)
      values[i] = add(mul(add(values[i], -mean[i % kChannels]), scale[i % kChannels]), bias[i % kChannels]);
    store_vector<T>(call.y, at, values);
  }
}

namespace {

struct BatchNorm {
  using OpCall = NormCall;

  /// Offsets within a launch are 32-bit.
  static constexpr std::int64_t kLargestLaunch = std::int64_t{1} << 30;

  static bool supports(const NormCall& c) {
    return c.kind == NormKind::batch && c.length <= kLargestLaunch && c.channels <= 1 << 24;
  }
  static Work work(const NormCall& c, Sms /*sms*/) {
    return streaming_work(c.least_bytes(), 3 * static_cast<double>(c.rows * c.length));
  }

  static int queue(const NormCall& c, Scratch /*scratch*/) {
    const std::int64_t at_once = kLargestLaunch / c.length;
    int error = 0;
    for (std::int64_t row = 0; row < c.rows && error == 0; row += at_once) {
      NormCall part = c;
      part.rows = std::min(at_once, c.rows - row);
      advance(part.x, row * c.length * size_of(c.type));
      advance(part.y, row * c.length * size_of(c.type));
      error = for_type(c.type, [&]<class T>(T) {
        if (!part.has_whole_chunks() || !all_aligned(c.mean, c.variance)) return queue_as<T, 1, false>(part);
        return c.inner == 1 ? queue_as<T, kPerChunk<T>, true>(part) : queue_as<T, kPerChunk<T>, false>(part);
      });
    }
    return error;
  }

  template <class T, int Width, bool Across>
  static int queue_as(const NormCall& c) {
    constexpr std::int64_t kPerPass = kBatchNormThreads * Width;
    const std::int64_t span = c.inner == 1 ? ceil_div(kPerPass, c.channels) * c.channels : kPerPass;
    const std::int64_t elements = c.rows * c.length;
    const BatchNormParams params{c, Divisor(span), Divisor(c.inner), Divisor(c.channels), static_cast<int>(elements)};
    return launch(batch_norm_kernel<T, Width, Across>,
                  ceil_div(ceil_div(elements, kBatchNormUnits * span) * span, kPerPass), kBatchNormThreads, c.stream,
                  params);
  }
};

}  // namespace

void add_batch_norm(std::vector<Candidate>& list) { add_for_each_type<BatchNorm>(list, Op::norm, "norm_batch"); }

}  // namespace cmpshim
