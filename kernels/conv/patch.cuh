// Convolution from a patch of the input that all taps share, for layers whose few channels would leave GEMM's tiles
// empty, and for transposed ones.
//
// A block takes a box of pixels and up to eight octets of output channels; a thread has four pixels of one octet. A stage
// puts some chunks of input channels of the box and its halo into shared memory, beside their weights. A slot is one tap
// of one such chunk, and has four steps.
//
//   the patch:        [chunk of channels][plane][row][remainder of the column by the stride][its quotient]
//   packed weights:   [group][octet][tap along the first axis][slot][step][output channel]
//
// A transposed layer comes with its first two axes taken apart into phases. Along the last axis each phase has an octet
// of its own, so that neighbouring lanes store neighbouring outputs.
#pragma once

#include "kernels/conv/outputs.cuh"
#include "kernels/core/range_guard.cuh"
#include "kernels/core/split_k.cuh"
#include "kernels/core/tiles.cuh"

namespace cmpshim {

/// The last axis of a transposed layer. Pixel j of phase r is the output j * count + r - shift.
struct Phases {
  Divisor count;
  int shift = 0;
  int outputs;
  int first_tap = 0;
  int tap_step = 1;
  int filter;

  /// Of the caller's filter. It may lie past its end.
  CMPSHIM_DEVICE int tap(int phase, int number) const { return first_tap + phase + number * tap_step; }
};

struct PatchParams {
  static constexpr int kThreads = 128;
  static constexpr int kSlotChunks = 8;  ///< of an octet's weights
  /// So sized that three blocks fit Turing's shared memory.
  static constexpr int kPoolChunks = 1032;
  static constexpr int kMostPixels = 768;
  static constexpr int kMostSlots = 96;
  static constexpr int kWeightLoads = 5;  ///< of a thread, in one stage
  static constexpr int kRunSlots = 12;

  ConvCall call;  ///< plain, with the pixels of one phase
  Phases phases;
  Grid box, patch;  ///< their first axis runs over planes, which are those of all the images in turn
  Grid boxes;
  Divisor planes;     ///< of one image
  Divisor quotients;  ///< in a row of the patch
  Divisor patch_pixels, plane_taps, taps_across;
  Divisor lanes;      ///< the threads that share an octet
  Divisor col_tiles;
  int octets;         ///< of a group, over all phases
  int chunks;         ///< of a group's input channels
  int stage_chunks, stage_slots;
  int steps;          ///< of a slot that are not padding
  bool is_wide;       ///< whether a chunk of the input is one load
  int* exponents;     ///< of the scales: the input's, and then each octet's eight
  Chunk* weights;
  SplitK split;       ///< in stages' worth of channels

  [[nodiscard]] constexpr int slots() const { return chunks * plane_taps.value; }
  [[nodiscard]] constexpr std::int64_t octet_chunks() const {
    return std::int64_t{call.problem.axis[0].filter} * slots() * kSlotChunks;
  }
};

template <class T>
using PatchPolicy = std::conditional_t<kIsF32<T>, SplitPolicy, Half2Policy>;

/// Which outputs a thread has.
struct PatchPlace {
  const PatchParams& params;
  Pixel corner;  ///< of the box. Its image is the group, and its first coordinate a plane
  int lane;
  int member;  ///< which of the block's octets
  int first_octet;

  CMPSHIM_DEVICE PatchPlace(const PatchParams& of, unsigned tile) : params(of) {
    auto rest = static_cast<int>(tile);
    const int across = PatchParams::kThreads / params.lanes.value;
    first_octet = params.col_tiles.take(rest) * across;
    corner = params.boxes[rest];
#pragma unroll
    for (int a = 0; a < kAxes; ++a) corner.at[a] *= params.box.size[a].value;
    // Only where neighbouring lanes share an address does a read of 16 bytes take two passes of shared memory, not four.
    const int paired = across > 1 ? 1 : 0;
    member = thread_index() >> paired;
    lane = params.lanes.take(member);
    member = member << paired | (thread_index() & paired);
  }

  CMPSHIM_DEVICE int group() const { return corner.image; }

  /// One past the last repeats it.
  CMPSHIM_DEVICE int octet(int of_member) const { return smaller(first_octet + of_member, params.octets - 1); }
  CMPSHIM_DEVICE int octet_in_call(int of_member) const { return group() * params.octets + octet(of_member); }
  CMPSHIM_DEVICE int first_channel() const { return params.phases.count.quotient(octet(member)) * 8; }
  CMPSHIM_DEVICE int phase() const { return octet(member) - first_channel() / 8 * params.phases.count.value; }

  CMPSHIM_DEVICE int channels() const {
    return first_octet + member < params.octets ? smaller(params.call.problem.out_channels - first_channel(), 8) : 0;
  }

  /// Its image is 0 unless it lies beyond the box.
  CMPSHIM_DEVICE Pixel in_box(int i) const { return params.box[lane + i * params.lanes.value]; }

  /// The i-th pixel in the plain problem. Returns whether it exists.
  CMPSHIM_DEVICE bool find_pixel(int i, Pixel& pixel) const {
    const ConvProblem& p = params.call.problem;
    const Pixel own = in_box(i);
    pixel = {corner.at[0] + own.at[0], {0, corner.at[1] + own.at[1], corner.at[2] + own.at[2]}};
    pixel.at[0] = params.planes.take(pixel.image);
    return own.image == 0 && pixel.image < p.batch && pixel.at[1] < p.axis[1].out && pixel.at[2] < p.axis[2].out;
  }

  /// The same in the caller's output.
  CMPSHIM_DEVICE bool find_output(int i, Pixel& pixel) const {
    const bool exists = find_pixel(i, pixel);
    pixel.at[2] = pixel.at[2] * params.phases.count.value + phase() - params.phases.shift;
    return exists && static_cast<unsigned>(pixel.at[2]) < static_cast<unsigned>(params.phases.outputs);
  }
};

struct PatchShared {
  Chunk pool[PatchParams::kPoolChunks];  ///< the patch, and then each octet's weights
  int sources[PatchParams::kMostPixels];
  int slots[PatchParams::kMostSlots + 1];  ///< in bytes, from a pixel's place in the patch to its input
  float largest[PatchParams::kThreads / 32][1];
  std::uint8_t inside[PatchParams::kMostPixels];  ///< a bit for each tap along the first axis
  bool is_set[PatchParams::kPoolChunks];  ///< whether a chunk of the patch has ever been other than zeros
};

/// A block's sums over the input channels of `share`.
template <class T>
class PatchLoop {
  using Bits = typename T::Bits;
  using Policy = PatchPolicy<T>;
  static constexpr int kThreads = PatchParams::kThreads;
  static constexpr bool kNarrows = std::is_same_v<T, BF16>;

 public:
  CMPSHIM_DEVICE PatchLoop(const PatchPlace& place, const Share& share) : place_(place), params_(place.params), share_(share) {
    if constexpr (kNarrows) scale_ = power_of_two(params_.exponents[0]);
    map_patch();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Pixel own = place.in_box(i);
      const int row = own.at[0] * params_.patch.size[1].value + own.at[1] * problem().axis[1].stride;
      pixels_[i] = pinned(static_cast<int>(sizeof(Chunk)) * (row * params_.patch.size[2].value + own.at[2]));
    }
  }

  /// The stage that stays in shared memory has whole chunks of channels, and the middle tap along the first axis.
  CMPSHIM_DEVICE void run() {
    const int taps = problem().axis[0].filter;
#pragma unroll 1
    for (int stage = share_.first_k + share_.depth - 1; stage >= share_.first_k; --stage) {
      const int chunk = stage * params_.stage_chunks;
      const int slots = slots_from(chunk);
#pragma unroll 1
      for (int turn = taps / 2 + 1; turn <= taps / 2 + taps; ++turn) {
        const int deep = turn < taps ? turn : turn - taps;
#pragma unroll 1
        for (int first = 0; first < slots; first += params_.stage_slots) {
          const int count = smaller(slots - first, params_.stage_slots);
          barrier();
          fill_stage(chunk, deep, first, count);
          barrier();
          if (params_.steps == 4) {
            multiply<4>(first, count);
          } else if (params_.steps == 3) {
            multiply<3>(first, count);
          } else {
            multiply<2>(first, count);
          }
        }
      }
    }
    sums.finish();
  }

  /// The least sum|a*b| that makes underflow harmless. All of the block must call it.
  CMPSHIM_DEVICE float floor() const {
    float largest[1] = {fmaxf(half2_low(largest_), half2_high(largest_))};
    if constexpr (kNarrows) block_reduce(largest, shared().largest, Larger());
    const int channels = smaller(share_.depth * params_.stage_chunks * kPerChunk<T>, problem().in_channels);
    return underflow_floor(mul(static_cast<float>(channels * static_cast<int>(problem().taps())), add(1, mul(2, largest[0]))));
  }

  /// Whether the products of the last stage show that a sum reaches the floor, or all of its inputs were zero.
  CMPSHIM_DEVICE bool has_evidence(int i, int j, float floor) const {
    const int pixel = i < 2 ? (i == 0 ? pixels_[0] : pixels_[1]) : (i == 2 ? pixels_[2] : pixels_[3]);
    bool is_set = false;
#pragma unroll 1
    for (int slot = 0; slot < slots_from(0) && !is_set; ++slot)
      is_set = shared().is_set[(pixel + shared().slots[slot]) / sizeof(Chunk)];
    if (!is_set) return true;

    const int chunk = share_.first_k * params_.stage_chunks;
    const Chunk* weights = packed(place_.member, chunk, problem().axis[0].filter / 2, 0) + j / 4;
    float size = 0;
#pragma unroll 1
    for (int slot = 0; slot < slots_from(chunk); ++slot, weights += PatchParams::kSlotChunks) {
      const Chunk inputs = at(pixel + shared().slots[slot]);
      Word sizes = 0;
#pragma unroll
      for (int step = 0; step < 4; ++step)
        sizes = half2_mul_add(half2_abs(inputs.word[step]), half2_abs(load_readonly(&weights[2 * step].word[j % 4])), sizes);
      size = add(size, half2_total(sizes));
      if (size > mul(floor, 1.0625F)) return true;
    }
    return false;
  }

  typename Policy::template Sums<4, 8, false> sums;

 private:
  static CMPSHIM_DEVICE PatchShared& shared() { return shared_memory<PatchShared>(); }
  static CMPSHIM_DEVICE Chunk& at(int bytes) { return *reinterpret_cast<Chunk*>(reinterpret_cast<char*>(shared().pool) + bytes); }
  CMPSHIM_DEVICE const ConvProblem& problem() const { return params_.call.problem; }
  CMPSHIM_DEVICE int first_image() const { return params_.planes.quotient(place_.corner.at[0]); }

  CMPSHIM_DEVICE int slots_from(int chunk) const {
    return smaller(params_.stage_chunks, params_.chunks - chunk) * params_.plane_taps.value;
  }

  CMPSHIM_DEVICE const Chunk* packed(int member, int chunk, int deep, int slot) const {
    slot += deep * params_.slots() + chunk * params_.plane_taps.value;
    return params_.weights + place_.octet_in_call(member) * params_.octet_chunks() + slot * PatchParams::kSlotChunks;
  }

  /// In the pool. An odd count of chunks puts two octets into different banks.
  CMPSHIM_DEVICE int weights_of(int member) const {
    return params_.stage_chunks * params_.patch_pixels.value + member * (params_.stage_slots * PatchParams::kSlotChunks + 1);
  }

  CMPSHIM_DEVICE void map_patch() const {
    const ConvProblem& p = problem();
#pragma unroll 1
    for (int number = thread_index(); number < params_.patch_pixels.value; number += kThreads) {
      Pixel in = params_.patch[number];
      const int quotient = params_.quotients.take(in.at[2]);
      in.at[2] += (place_.corner.at[2] + quotient) * p.axis[2].stride - p.axis[2].pad;
      in.at[1] += place_.corner.at[1] * p.axis[1].stride - p.axis[1].pad;
      in.image = place_.corner.at[0] + in.at[0];
      in.at[0] = params_.planes.take(in.image) * p.axis[0].stride - p.axis[0].pad;
      Word inside = 0;
#pragma unroll 1
      for (int deep = 0; deep < p.axis[0].filter; ++deep)
        inside |= is_inside(p, in, {0, {deep * p.axis[0].dilation}}, &ConvAxis::in) ? 1U << deep : 0;
      shared().inside[number] = in.image < p.batch ? inside : 0;
      in.image -= first_image();
      shared().sources[number] = static_cast<int>(in.offset(p.x));
    }
    for (int item = thread_index(); item < params_.stage_chunks * params_.patch_pixels.value; item += kThreads) shared().is_set[item] = false;
    if (int chunk = thread_index(); chunk <= PatchParams::kMostSlots) {
      int row = params_.plane_taps.take(chunk);
      const int column = params_.taps_across.take(row) * p.axis[2].dilation;
      const int place = row * p.axis[1].dilation * params_.patch.size[2].value +
                        column % p.axis[2].stride * params_.quotients.value + column / p.axis[2].stride;
      shared().slots[thread_index()] = static_cast<int>(sizeof(Chunk)) * (chunk * params_.patch_pixels.value + place);
    }
  }

  CMPSHIM_DEVICE void note_sizes(const Chunk& chunk) {
#pragma unroll
    for (const Word pair : chunk.word) largest_ = kNarrows ? half2_max(half2_abs(pair), largest_) : 0;
  }

  /// The weights of `count` slots from `first` on, and with the first of those, the patch.
  CMPSHIM_DEVICE void fill_stage(int chunk, int deep, int first, int count) {
    int member = opaque(thread_index());
    const int lane = params_.lanes.take(member);
    const Chunk* const from = packed(member, chunk, deep, first);
    Chunk weights[PatchParams::kWeightLoads];
#pragma unroll
    for (int n = 0, place = lane; n < PatchParams::kWeightLoads; ++n, place += params_.lanes.value)
      weights[n] = load_readonly(stepped(from, smaller(place, count * PatchParams::kSlotChunks - 1), sizeof(Chunk)));
    if (first == 0) {
      const int items = smaller(params_.stage_chunks, params_.chunks - chunk) * params_.patch_pixels.value;
      int item = 0;
#pragma unroll 1
      for (; items - item > kThreads; item += 2 * kThreads) fill_patch<2>(chunk, deep, item, items);
      if (item < items) fill_patch<1>(chunk, deep, item, items);
    }
#pragma unroll
    for (int n = 0, place = lane; n < PatchParams::kWeightLoads; ++n, place += params_.lanes.value) {
      note_sizes(weights[n]);
      if (place < count * PatchParams::kSlotChunks) shared().pool[weights_of(member) + place] = weights[n];
    }
  }

  /// Channels past the last repeat it, and meet weights of zero.
  template <int Count>
  CMPSHIM_DEVICE void fill_patch(int first_chunk, int deep, int first_item, int items) {
    const ConvProblem& p = problem();
    const Bits* const x = static_cast<const Bits*>(params_.call.x) + first_image() * p.x.n + place_.group() * p.in_channels * p.x.c;
    const int reach = deep * p.axis[0].dilation * static_cast<int>(p.x.space[0]);
    int pixels[Count];
    int channels[Count];
    bool inside[Count];
    const Bits* from[Count];
#pragma unroll
    for (int n = 0; n < Count; ++n) {
      int chunk = smaller(first_item + n * kThreads + thread_index(), items - 1);
      pixels[n] = params_.patch_pixels.take(chunk);
      channels[n] = (first_chunk + chunk) * kPerChunk<T>;
      inside[n] = (shared().inside[pixels[n]] >> deep & 1) != 0;
      from[n] = stepped(x, inside[n] ? shared().sources[pixels[n]] + reach : 0, sizeof(Bits));
    }
    Chunk chunks[Count];
    if (params_.is_wide) {
#pragma unroll
      for (int n = 0; n < Count; ++n) chunks[n] = load_readonly(reinterpret_cast<const Chunk*>(from[n] + channels[n]));
    } else {
      Bits values[Count][kPerChunk<T>];
      for_each_cell<Count, kPerChunk<T>>([&](int n, int e) {
        values[n][e] = load_readonly(stepped(from[n], smaller(channels[n] + e, p.in_channels - 1), static_cast<int>(p.x.c * sizeof(Bits))));
      });
      for_each_cell<Count, 4>([&](int n, int w) {
        chunks[n].word[w] = kIsF32<T> ? values[n][w] : low_halves(values[n][2 * w % kPerChunk<T>], values[n][(2 * w + 1) % kPerChunk<T>]);
      });
    }
#pragma unroll
    for (int n = 0; n < Count; ++n) {
      const int item = first_item + n * kThreads + thread_index();
      Chunk chunk = inside[n] ? chunks[n] : Chunk{};
      if (item >= items) break;
      if (!kIsF32<T> && (chunk.word[0] | chunk.word[1] | chunk.word[2] | chunk.word[3]) != 0) shared().is_set[item] = true;
      if constexpr (kNarrows) {
#pragma unroll
        for (Word& pair : chunk.word) pair = half2_from(mul(T::low(pair), scale_), mul(T::high(pair), scale_));
      }
      note_sizes(chunk);
      shared().pool[item] = chunk;
    }
  }

  template <int Steps>
  CMPSHIM_DEVICE void multiply(int first, int count) {
    int weights = static_cast<int>(sizeof(Chunk)) * weights_of(place_.member);
    int offset = shared().slots[first];
#pragma unroll 1
    for (int slot = first; slot < first + count; ++slot, weights += sizeof(Chunk) * PatchParams::kSlotChunks) {
      Chunk inputs[4];
      Chunk quads[2][2];
      const auto read = [&](int step) {
        quads[step % 2][0] = (&at(weights))[2 * step];
        quads[step % 2][1] = (&at(weights))[2 * step + 1];
      };
      read(0);
#pragma unroll
      for (int i = 0; i < 4; ++i) inputs[i] = at(pixels_[i] + offset);
      offset = shared().slots[slot + 1];
      if (kIsHalf2<Policy> && --run_left_ < 0) [[unlikely]] {
        sums.end_run();
        run_left_ = PatchParams::kRunSlots - 1;
      }
#pragma unroll
      for (int step = 0; step < Steps; ++step) {
        if (step + 1 < Steps) read(step + 1);
        Word b[8];
#pragma unroll
        for (int j = 0; j < 8; ++j) b[j] = quads[step % 2][j / 4].word[j % 4];
        sums.step({inputs[0].word[step], inputs[1].word[step], inputs[2].word[step], inputs[3].word[step]}, b);
      }
    }
  }

  const PatchPlace& place_;
  const PatchParams& params_;
  Share share_;
  int pixels_[4];  ///< in bytes
  int run_left_ = PatchParams::kRunSlots;
  float scale_ = 1;
  Word largest_ = 0;  ///< of the narrowed values that this thread has staged
};

}  // namespace cmpshim
