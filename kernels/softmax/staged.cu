// Softmax of short rows that are not aligned, through shared memory. Straight from a team of threads, each store would
// fill only a small part of a memory sector.
#include "kernels/core/streaming.cuh"

namespace cmpshim {

/// Some consecutive elements in shared memory, at the same place within a chunk as in global memory.
template <class T, int Most>
struct StagedSpan {
  using Bits = typename T::Bits;
  alignas(16) Bits elements[Most + kPerChunk<T>];

  CMPSHIM_DEVICE Bits* twin_of(const Bits* global) {
    return &elements[reinterpret_cast<std::uintptr_t>(global) / sizeof(Bits) % kPerChunk<T>];
  }

  /// Between twins, by all of the block's `Threads`.
  template <int Threads>
  static CMPSHIM_DEVICE void copy(Bits* to, const Bits* from, int count) {
    const int head =
        smaller(count, static_cast<int>((0 - reinterpret_cast<std::uintptr_t>(to)) % sizeof(Chunk) / sizeof(Bits)));
    const int chunks = (count - head) / kPerChunk<T>;
    constexpr int kEach = Most / kPerChunk<T> / Threads;
    const int lane = thread_index();
    const int end = lane < head ? lane : lane + chunks * kPerChunk<T>;
    Chunk held[kEach];
    const Bits loose = end < count ? from[end] : 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (lane + i * Threads < chunks) held[i] = reinterpret_cast<const Chunk*>(from + head)[lane + i * Threads];
    }
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (lane + i * Threads < chunks) reinterpret_cast<Chunk*>(to + head)[lane + i * Threads] = held[i];
    }
    if (end < count) to[end] = loose;
  }
};

inline constexpr int kStagedThreads = 128;
inline constexpr int kStagedValues = 32;

constexpr int staged_team(int length) {
  int team = 1;
  while (team * kStagedValues < length) team *= 2;
  return team;
}

template <class T, class Output>
CMPSHIM_KERNEL(kStagedThreads, kIsF32<T> ? 5 : 8)
void softmax_staged(const SoftmaxCall call) {
  constexpr int kMost = kStagedThreads * kStagedValues;
  union Shared {
    StagedSpan<T, kMost> x;
    StagedSpan<Output, kMost> y;
  };
  auto& shared = shared_memory<Shared>();
  const auto length = static_cast<int>(call.length);
  const int team = staged_team(length);
  const int block_rows = kStagedThreads >> lowest_bit(team);
  const std::int64_t first_row = std::int64_t{block_index()} * block_rows;
  const auto rows = static_cast<int>(smaller<std::int64_t>(block_rows, call.outer - first_row));
  const auto* const x = static_cast<const typename T::Bits*>(call.x) + first_row * length;
  auto* const y = static_cast<typename Output::Bits*>(call.y) + first_row * length;
  shared.x.template copy<kStagedThreads>(shared.x.twin_of(x), x, rows * length);
  barrier();

  // A thread has neighbouring elements.
  const int row = thread_index() >> lowest_bit(team);
  const int each = (length + team - 1) >> lowest_bit(team);
  const int first = (thread_index() & (team - 1)) * each;
  const int own = row < rows ? smaller(each, length - first) : 0;
  const auto for_each = [&](auto f) {
#pragma unroll
    for (int four = 0; four < kStagedValues; four += 4) {
      if (four >= each) break;
#pragma unroll
      for (int i = four; i < four + 4; ++i) f(i);
    }
  };
  float values[kStagedValues];
  float top = -kInfinity;
  const int start = own > 0 ? row * length + first : 0;
  for_each([&, from = shared.x.twin_of(x) + start](int i) {
    values[i] = i < own ? to_float<T>(from[i]) : -kInfinity;
    top = fmaxf(top, values[i]);
  });
  for (int distance = team / 2; distance > 0; distance /= 2) top = fmaxf(top, warp_exchange(top, distance));
  float sum = 0;
  for_each([&](int i) {
    values[i] = gradual_exp2(mul(add(values[i], -exponent_base(top)), kLog2E));
    sum = add(sum, values[i]);
  });
  const float scale = approx_reciprocal(warp_sum(sum, team));
  barrier();
  for_each([&, to = shared.y.twin_of(y) + start](int i) {
    if (i < own) to[i] = from_float<Output>(mul(values[i], scale));
  });
  barrier();
  shared.y.template copy<kStagedThreads>(y, shared.y.twin_of(y), rows * length);
}

namespace {

struct Staged {
  using OpCall = SoftmaxCall;

  static std::int64_t blocks(const SoftmaxCall& c) {
    return ceil_div<std::int64_t>(c.outer, kStagedThreads / staged_team(static_cast<int>(c.length)));
  }
  static bool supports(const SoftmaxCall& c) {
    return c.inner == 1 && c.length <= 32 * kStagedValues && !c.has_whole_chunks() && blocks(c) <= kLargestGrid;
  }
  static Work work(const SoftmaxCall& c, Sms /*sms*/) {
    return streaming_work(c.least_bytes(), 3 * static_cast<double>(c.elements()));
  }

  static int queue(const SoftmaxCall& c, Scratch /*scratch*/) {
    return for_type(c.type, [&]<class T>(T) {
      return launch(c.output == c.type ? softmax_staged<T, T> : softmax_staged<T, F32>, blocks(c), kStagedThreads,
                    c.stream, c);
    });
  }
};

}  // namespace

std::vector<Candidate> staged_softmax_candidates() {
  std::vector<Candidate> list;
  add_for_each_type<Staged>(list, Op::softmax, "softmax_staged");
  return of_generation(1, list);
}

}  // namespace cmpshim
