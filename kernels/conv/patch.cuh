// Convolution from a patch of the input that all taps share, for layers whose few channels would leave GEMM's tiles
// empty, and for transposed ones.
//
// A block takes a box of pixels through one or more tiles of up to eight octets of output channels; a thread has four
// pixels of one octet. A stage puts some chunks of input channels of the box and its halo into shared memory, beside
// their weights. If that is all the chunks, they stay for the next tile. A slot is one tap of a chunk, and has four
// steps.
//
//   the patch:        [chunk of channels][plane][row][remainder of the column by the stride][its quotient]
//   packed weights:   [group][tile][tap along the first axis][slot][octet][step][output channel]
//
// Odd octets have the two halves of each step exchanged, which puts them into other banks than their neighbours.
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

/// What the packing leaves for each octet of output channels.
struct alignas(16) OctetTerms {
  float unscales[8];
  float biases[8];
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
  static constexpr int kMostPhases = 8;

  ConvCall call;  ///< plain, with the pixels of one phase
  Phases phases;
  Grid box, patch;  ///< their first axis runs over planes, which are those of all the images in turn
  Grid boxes;
  Divisor planes;     ///< of one image
  Divisor quotients;  ///< in a row of the patch
  Divisor patch_pixels, plane_taps, taps_across;
  Divisor across;      ///< the octets of a tile: 1, 2, 4 or 8
  Divisor tiles;       ///< of a group
  Divisor box_blocks;  ///< that share out a box's tiles
  int block_tiles;
  int chunks;  ///< of a group's input channels
  int stage_chunks, stage_slots;
  int steps;     ///< of a slot that are not padding
  bool is_wide;  ///< whether a chunk of the input is one load
  float* input_scale;
  OctetTerms* terms;
  Chunk* weights;
  SplitK split;  ///< in stages' worth of channels

  [[nodiscard]] constexpr int slots() const { return chunks * plane_taps.value; }
  [[nodiscard]] constexpr int slot_chunks() const { return across.value * kSlotChunks; }
  [[nodiscard]] constexpr std::int64_t tile_chunks() const {
    return std::int64_t{call.problem.axis[0].filter} * slots() * slot_chunks();
  }
};

template <class T>
using PatchPolicy = std::conditional_t<kIsF32<T>, SplitPolicy, Half2Policy>;

/// Which pixels a thread has.
struct PatchPlace {
  const PatchParams& params;
  Pixel corner;  ///< of the box. Its image is the group, and its first coordinate a plane
  int first_tile;

  CMPSHIM_DEVICE PatchPlace(const PatchParams& of, unsigned block) : params(of) {
    auto rest = static_cast<int>(block);
    first_tile = params.box_blocks.take(rest) * params.block_tiles;
    corner = params.boxes[rest];
#pragma unroll
    for (int a = 0; a < kAxes; ++a) corner.at[a] *= params.box.size[a].value;
  }

  CMPSHIM_DEVICE int group() const { return corner.image; }
  CMPSHIM_DEVICE int first_image() const { return params.planes.quotient(corner.at[0]); }

  /// Which of a tile's octets. Only where neighbouring lanes share an address does a read of 16 bytes take two passes
  /// of shared memory, and not four.
  CMPSHIM_DEVICE int member() const {
    return (thread_index() * params.across.value / PatchParams::kThreads & ~1) | (thread_index() & paired());
  }

  /// Its image is 0 unless it lies beyond the box.
  CMPSHIM_DEVICE Pixel in_box(int i) const {
    const int lanes = PatchParams::kThreads >> params.across.shift;
    return params.box[(thread_index() >> paired() & (lanes - 1)) + i * lanes];
  }

  /// The i-th pixel in the plain problem. Returns whether it exists.
  CMPSHIM_DEVICE bool find_pixel(int i, Pixel& pixel) const {
    const ConvProblem& p = params.call.problem;
    const Pixel own = in_box(i);
    pixel = {corner.at[0] + own.at[0], {0, corner.at[1] + own.at[1], corner.at[2] + own.at[2]}};
    pixel.at[0] = params.planes.take(pixel.image);
    return own.image == 0 && pixel.image < p.batch && pixel.at[1] < p.axis[1].out && pixel.at[2] < p.axis[2].out;
  }

  /// The same in the caller's output, for the first phase. Returns the phases that exist, as bits.
  CMPSHIM_DEVICE Word find_output(int i, Pixel& pixel) const {
    const Phases& phases = params.phases;
    const bool exists = find_pixel(i, pixel);
    pixel.at[2] = pixel.at[2] * phases.count.value - phases.shift;
    const auto below = [&](int end) { return (1U << clamped(end - pixel.at[2], 0, phases.count.value)) - 1; };
    return exists ? below(phases.outputs) & ~below(0) : 0;
  }

 private:
  CMPSHIM_DEVICE int paired() const { return params.across.value > 1 ? 1 : 0; }
};

/// Which output channels a thread has in a tile.
struct PatchOctet {
  int phase;
  int first_channel;  ///< in the group
  int channels;       ///< 0 or less past the last octet

  CMPSHIM_DEVICE PatchOctet(const PatchParams& params, int tile, int member)
      : first_channel(tile * params.across.value + member) {
    phase = params.phases.count.take(first_channel);
    first_channel *= 8;
    channels = smaller(params.call.problem.out_channels - first_channel, 8);
  }
};

struct PatchShared {
  Chunk pool[PatchParams::kPoolChunks];  ///< the weights, and then the patch
  int sources[PatchParams::kMostPixels];
  int slots[PatchParams::kMostSlots + 1];  ///< in bytes, from a pixel's place in the patch to its input
  float largest[PatchParams::kThreads / 32][1];
  std::uint8_t inside[PatchParams::kMostPixels];  ///< a bit for each tap along the first axis
  bool is_set[PatchParams::kPoolChunks];          ///< whether a chunk of the patch has ever been other than zeros
};

/// A block's sums over the input channels of `share`, for one tile after another.
template <class T>
class PatchLoop {
  using Bits = typename T::Bits;
  using Policy = PatchPolicy<T>;
  static constexpr int kThreads = PatchParams::kThreads;
  static constexpr bool kNarrows = std::is_same_v<T, BF16>;

 public:
  using Sums = typename Policy::template Sums<4, 8, false>;

  CMPSHIM_DEVICE PatchLoop(const PatchPlace& place, const Share& share)
      : place_(place), params_(place.params), share_(share) {
    map_patch();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Pixel own = place.in_box(i);
      const int row = own.at[0] * params_.patch.size[1].value + own.at[1] * problem().axis[1].stride;
      pixels_[i] = pinned(static_cast<int>(sizeof(Chunk)) * (row * params_.patch.size[2].value + own.at[2]));
    }
  }

  /// The stage that stays in shared memory has whole chunks of channels, and the middle tap along the first axis.
  CMPSHIM_DEVICE void run(int tile, Sums& sums) {
    const int taps = problem().axis[0].filter;
    const bool has_patch = tile > place_.first_tile && share_.depth == 1 && taps == 1;
    int run_left = PatchParams::kRunSlots;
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
          fill_stage(packed(tile, chunk, deep, first), count, chunk, deep, first == 0 && !has_patch);
          barrier();
#pragma unroll 1
          for (int done = 0; done < count;) {
            if (kIsHalf2<Policy> && run_left == 0) {
              sums.end_run();
              run_left = PatchParams::kRunSlots;
            }
            const int now = kIsHalf2<Policy> ? smaller(count - done, run_left) : count;
            if (params_.steps == 4) {
              multiply<4>(sums, first + done, done, now);
            } else if (params_.steps == 3) {
              multiply<3>(sums, first + done, done, now);
            } else {
              multiply<2>(sums, first + done, done, now);
            }
            done += now;
            run_left -= now;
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
    return underflow_floor(
        mul(static_cast<float>(channels * static_cast<int>(problem().taps())), add(1, mul(2, largest[0]))));
  }

  /// Whether the products of the last stage show that a sum reaches the floor, or all of its inputs were zero.
  CMPSHIM_DEVICE bool has_evidence(int tile, int i, int j, float floor) const {
    const int pixel = i < 2 ? (i == 0 ? pixels_[0] : pixels_[1]) : (i == 2 ? pixels_[2] : pixels_[3]);
    bool is_set = false;
#pragma unroll 1
    for (int slot = 0; slot < slots_from(0) && !is_set; ++slot)
      is_set = shared().is_set[(pixel + shared().slots[slot]) / sizeof(Chunk) - patch_start()];
    if (!is_set) return true;

    const int chunk = share_.first_k * params_.stage_chunks;
    const Chunk* weights =
        packed(tile, chunk, problem().axis[0].filter / 2, 0) + (own_weights_ / sizeof(Chunk) ^ j / 4);
    float size = 0;
#pragma unroll 1
    for (int slot = 0; slot < slots_from(chunk); ++slot, weights += params_.slot_chunks()) {
      const Chunk inputs = at(pixel + shared().slots[slot]);
      Word sizes = 0;
#pragma unroll
      for (int step = 0; step < 4; ++step)
        sizes = half2_mul_add(half2_abs(inputs.word[step]), half2_abs(load_readonly(&weights[2 * step].word[j % 4])),
                              sizes);
      size = add(size, half2_total(sizes));
      if (size > mul(floor, 1.0625F)) return true;
    }
    return false;
  }

 private:
  static CMPSHIM_DEVICE PatchShared& shared() { return shared_memory<PatchShared>(); }
  static CMPSHIM_DEVICE Chunk& at(int bytes) {
    return *reinterpret_cast<Chunk*>(reinterpret_cast<char*>(shared().pool) + bytes);
  }
  CMPSHIM_DEVICE const ConvProblem& problem() const { return params_.call.problem; }
  CMPSHIM_DEVICE int patch_start() const { return params_.stage_slots * params_.slot_chunks(); }

  CMPSHIM_DEVICE int slots_from(int chunk) const {
    return smaller(params_.stage_chunks, params_.chunks - chunk) * params_.plane_taps.value;
  }

  CMPSHIM_DEVICE const Chunk* packed(int tile, int chunk, int deep, int slot) const {
    slot += ((place_.group() * params_.tiles.value + tile) * problem().axis[0].filter + deep) * params_.slots() +
            chunk * params_.plane_taps.value;
    return params_.weights + slot * params_.slot_chunks();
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
      in.image -= place_.first_image();
      shared().sources[number] = static_cast<int>(in.offset(p.x));
    }
    for (int item = thread_index(); item < params_.stage_chunks * params_.patch_pixels.value; item += kThreads)
      shared().is_set[item] = false;
    if (int chunk = thread_index(); chunk <= PatchParams::kMostSlots) {
      int row = params_.plane_taps.take(chunk);
      const int column = params_.taps_across.take(row) * p.axis[2].dilation;
      const int place = row * p.axis[1].dilation * params_.patch.size[2].value +
                        column % p.axis[2].stride * params_.quotients.value + column / p.axis[2].stride;
      shared().slots[thread_index()] =
          static_cast<int>(sizeof(Chunk)) * (patch_start() + chunk * params_.patch_pixels.value + place);
    }
  }

  CMPSHIM_DEVICE void note_sizes(const Chunk& chunk) {
#pragma unroll
    for (const Word pair : chunk.word) largest_ = kNarrows ? half2_max(half2_abs(pair), largest_) : 0;
  }

  /// The weights of so many slots, and perhaps the patch.
  CMPSHIM_DEVICE void fill_stage(const Chunk* from, int slots, int chunk, int deep, bool with_patch) {
    const ConvProblem& p = problem();
    const Bits* const x = static_cast<const Bits*>(params_.call.x) + place_.first_image() * p.x.n +
                          place_.group() * p.in_channels * p.x.c;
    const int items =
        with_patch ? smaller(params_.stage_chunks, params_.chunks - chunk) * params_.patch_pixels.value : 0;
    int item = 0;
#pragma unroll 1
    for (; items - item > kThreads; item += 2 * kThreads) fill_items<2>(x, chunk, deep, item, items);

    const int thread = opaque(thread_index());
    const int left = slots * params_.slot_chunks() - thread;
    from = opaque(from + thread);
    Chunk weights[PatchParams::kWeightLoads];
#pragma unroll
    for (int n = 0; n < PatchParams::kWeightLoads; ++n)
      weights[n] = n * kThreads < left ? load_readonly(from + n * kThreads) : Chunk{};
    if (item < items) fill_items<1>(x, chunk, deep, item, items);
#pragma unroll
    for (int n = 0; n < PatchParams::kWeightLoads; ++n) {
      note_sizes(weights[n]);
      if (n * kThreads < left) shared().pool[thread + n * kThreads] = weights[n];
    }
  }

  /// Channels past the last repeat it, and meet weights of zero.
  template <int Count>
  CMPSHIM_DEVICE void fill_items(const Bits* x, int first_chunk, int deep, int first_item, int items) {
    const ConvProblem& p = problem();
    const int reach = deep * p.axis[0].dilation * static_cast<int>(p.x.space[0]);
    int channels[Count];
    bool inside[Count];
    const Bits* from[Count];
#pragma unroll
    for (int n = 0; n < Count; ++n) {
      int chunk = smaller(first_item + n * kThreads + thread_index(), items - 1);
      const int pixel = params_.patch_pixels.take(chunk);
      channels[n] = (first_chunk + chunk) * kPerChunk<T>;
      inside[n] = (shared().inside[pixel] >> deep & 1) != 0;
      const int source = shared().sources[pixel] + reach;
      from[n] = stepped(x, channels[n] * static_cast<int>(p.x.c) + (inside[n] ? source : 0), sizeof(Bits));
    }
    Chunk chunks[Count];
    const auto gather = [&](auto has_next) {
      Bits values[Count][kPerChunk<T>];
#pragma unroll
      for (int e = 0; e < kPerChunk<T>; ++e) {
#pragma unroll
        for (int n = 0; n < Count; ++n) {
          values[n][e] = load_readonly(from[n]);
          from[n] = opaque(from[n] + (has_next(channels[n] + e) ? p.x.c : 0));
        }
      }
      for_each_cell<Count, 4>([&](int n, int w) {
        chunks[n].word[w] = kIsF32<T>
                                ? values[n][w]
                                : low_halves(values[n][2 * w % kPerChunk<T>], values[n][(2 * w + 1) % kPerChunk<T>]);
      });
    };
    if (params_.is_wide) {
#pragma unroll
      for (int n = 0; n < Count; ++n) chunks[n] = load_readonly(reinterpret_cast<const Chunk*>(from[n]));
    } else if ((first_chunk + params_.stage_chunks) * kPerChunk<T> <= p.in_channels) {
      gather([](int) { return true; });
    } else {
      gather([&](int channel) { return channel + 1 < p.in_channels; });
    }
#pragma unroll
    for (int n = 0; n < Count; ++n) {
      const int item = first_item + n * kThreads + thread_index();
      Chunk chunk = inside[n] ? chunks[n] : Chunk{};
      if (n == Count - 1 && item >= items) break;
      if (!kIsF32<T> && (chunk.word[0] | chunk.word[1] | chunk.word[2] | chunk.word[3]) != 0)
        shared().is_set[item] = true;
      if constexpr (kNarrows) {
#pragma unroll
        for (Word& pair : chunk.word) pair = half2_from(mul(T::low(pair), scale_), mul(T::high(pair), scale_));
      }
      note_sizes(chunk);
      shared().pool[patch_start() + item] = chunk;
    }
  }

  /// `count` slots from `first` on, whose weights are the stage's from `in_stage` on.
  template <int Steps>
  CMPSHIM_DEVICE void multiply(Sums& sums, int first, int in_stage, int count) const {
    const int stride = static_cast<int>(sizeof(Chunk)) * params_.slot_chunks();
    int weights = own_weights_ + in_stage * stride;
    const int* slot = &shared().slots[first];
    int offset = *slot;
#pragma unroll 1
    do {
      Chunk inputs[4];
      Chunk quads[2][2];
      const auto read = [&](int step) {
        quads[step % 2][0] = (&at(weights))[2 * step];
        quads[step % 2][1] = (&at(weights ^ static_cast<int>(sizeof(Chunk))))[2 * step];
      };
#pragma unroll
      for (int i = 0; i < 4; ++i) inputs[i] = at(pixels_[i] + offset);
      read(0);
      offset = *++slot;
#pragma unroll
      for (int step = 0; step < Steps; ++step) {
        if (step + 1 < Steps) read(step + 1);
        Word b[8];
#pragma unroll
        for (int j = 0; j < 8; ++j) b[j] = quads[step % 2][j / 4].word[j % 4];
        sums.step({inputs[0].word[step], inputs[1].word[step], inputs[2].word[step], inputs[3].word[step]}, b);
      }
      weights += stride;
    } while (--count > 0);
  }

  const PatchPlace& place_;
  const PatchParams& params_;
  Share share_;
  int pixels_[4];  ///< in bytes
  /// Likewise, of the first four output channels in a slot.
  int own_weights_ =
      pinned(static_cast<int>(sizeof(Chunk)) * (place_.member() * PatchParams::kSlotChunks + place_.member() % 2));
  float scale_ = kNarrows ? *params_.input_scale : 1;
  Word largest_ = 0;  ///< of the narrowed values that this thread has staged
};

}  // namespace cmpshim
