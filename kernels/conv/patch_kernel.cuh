// Around the loop of patch.cuh: packing the weights, the guard, and the stores.
//
// The guard follows range_guard.cuh. A warp that has a sum in doubt computes all of its own again, from the definition.
#pragma once

#include <utility>

#include "kernels/conv/patch.cuh"

namespace cmpshim {

inline constexpr int kPackedAtOnce = 64;  ///< steps of an octet, by one block

/// A weight of a thread's phase, or 0 past the end of the filter or of the channels.
template <class T>
CMPSHIM_DEVICE float patch_weight(const PatchParams& params, int group, int output, int phase, int input, Pixel tap) {
  const ConvProblem& p = params.call.problem;
  tap.at[2] = params.phases.tap(phase, tap.at[2]);
  if (output >= p.out_channels || input >= p.in_channels || tap.at[2] >= params.phases.filter) return 0;
  tap.image = output;
  return to_float<T>(load_readonly(static_cast<const typename T::Bits*>(params.call.w) + p.w_origin +
                                   group * p.w_group + input * p.w.c + tap.offset(p.w)));
}

/// Every block of an octet takes the same samples, and so finds the same scales.
template <class T>
CMPSHIM_KERNEL(PatchParams::kThreads, 1)
void patch_pack(const PatchParams params) {
  using Policy = PatchPolicy<T>;
  const ConvProblem& p = params.call.problem;
  const int steps = 4 * p.axis[0].filter * params.slots();
  const unsigned blocks = ceil_div(steps, kPackedAtOnce);
  const auto in_call = static_cast<int>(block_index() / blocks);
  int group = in_call;
  const int member = params.across.take(group);
  const PatchOctet octet(params, params.tiles.take(group), member);
  const int output = octet.first_channel + thread_index() % 8;
  const int phase = octet.phase;
  const int lane = thread_index() / 8;

  int exponent = 0;
  int of_input = 0;
  if constexpr (kIsHalf2<Policy>) {
    Word state = (thread_index() + 1) * 0x9e3779b9U;
    const auto draw = [&](int count) {
      state = state * 0x2c9277b5U + 0xac564b05U;
      return static_cast<int>(std::uint64_t{state} * count >> 32);
    };
    const Pixel pixel{draw(p.batch), {draw(p.axis[0].in), draw(p.axis[1].in), draw(p.axis[2].in)}};
    const float input =
        fabsf(load_element(params.call.x, T::kType, pixel.offset(p.x) + draw(p.groups * p.in_channels) * p.x.c));
    const Pixel tap{0, {draw(p.axis[0].filter), draw(p.axis[1].filter), draw(p.axis[2].filter)}};
    const float weight = fabsf(patch_weight<T>(params, group, output, phase, draw(p.in_channels), tap));
    struct Shared {
      float inputs[PatchParams::kThreads / 32][2];
      float weights[PatchParams::kThreads];
    };
    auto& shared = shared_memory<Shared>();
    shared.weights[thread_index()] = weight;
    float of_inputs[2] = {input, input != 0 ? 1.0F : 0.0F};
    block_reduce(of_inputs, shared.inputs, Plus());
    float of_weights[2] = {};
#pragma unroll
    for (int n = 0; n < PatchParams::kThreads; n += 8) {
      const float size = shared.weights[n + thread_index() % 8];
      of_weights[0] = add(of_weights[0], size);
      of_weights[1] = add(of_weights[1], size != 0 ? 1.0F : 0.0F);
    }
    of_input = exponent_to_one(of_inputs[0], of_inputs[1]);
    exponent = exponent_to_one(of_weights[0], of_weights[1]);
    // fp16 goes only upwards, which is exact, and its weights do so for the input too.
    if constexpr (kIsF16<T>) exponent = clamped(exponent + smaller(std::exchange(of_input, 0) - 1, 9), 0, 40);
  }
  if (block_index() == 0 && thread_index() == 0) *params.input_scale = power_of_two(of_input);
  if (block_index() % blocks == 0 && lane == 0) {
    const bool has_bias = params.call.bias != nullptr && output < p.out_channels;
    params.terms[in_call].unscales[thread_index()] = power_of_two(-exponent - of_input);
    params.terms[in_call].biases[thread_index()] =
        has_bias ? load_element(params.call.bias, p.bias_type, (group * p.out_channels + output) * p.bias_stride) : 0;
  }

  Chunk* const to = params.weights + params.across.quotient(in_call) * params.tile_chunks() +
                    member * PatchParams::kSlotChunks + (thread_index() / 4 + member) % 2;
  const int first = static_cast<int>(block_index() % blocks) * kPackedAtOnce;
#pragma unroll
  for (int n = 0; n < kPackedAtOnce; n += PatchParams::kThreads / 8) {
    const int step = smaller(first + n + lane, steps - 1);
    int chunk = step / 4;
    Pixel tap{0, {0, params.plane_taps.take(chunk)}};
    tap.at[2] = params.taps_across.take(tap.at[1]);
    tap.at[0] = chunk / params.chunks;
    const int input = chunk % params.chunks * kPerChunk<T> + step % 4 * Policy::kPerWord;
    const auto scaled = [&](int e) {
      return mul(patch_weight<T>(params, group, output, phase, input + e, tap), power_of_two(exponent));
    };
    const Word word = kIsHalf2<Policy> ? half2_from(scaled(0), scaled(1)) : as_word(scaled(0));
    if (first + n + lane < steps) to[step / 4 * params.slot_chunks() + step % 4 * 2].word[thread_index() % 4] = word;
  }
}

template <class T>
CMPSHIM_DEVICE void patch_from_definition(const PatchPlace& place, const PatchOctet& octet, const Share& share,
                                          float (&total)[4][8]) {
  const PatchParams& params = place.params;
  const ConvProblem& p = params.call.problem;
  const int first = share.first_k * params.stage_chunks * kPerChunk<T>;
  const int end = smaller(first + share.depth * params.stage_chunks * kPerChunk<T>, p.in_channels);
  const auto* const x = static_cast<const typename T::Bits*>(params.call.x) + place.group() * p.in_channels * p.x.c;
  const auto* const w = static_cast<const typename T::Bits*>(params.call.w) + p.w_origin + place.group() * p.w_group;
  for_each_cell<4, 8>([&](int i, int j) { total[i][j] = 0; });
#pragma unroll 1
  for (int number = 0; number < p.taps(); ++number) {
    Pixel tap{0, {number}};
    tap.at[1] = params.plane_taps.take(tap.at[0]);
    tap.at[2] = params.taps_across.take(tap.at[1]);
    const typename T::Bits* inputs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Pixel in;
      const bool exists = place.find_pixel(opaque(i), in);
#pragma unroll
      for (int a = 0; a < kAxes; ++a)
        in.at[a] = in.at[a] * p.axis[a].stride + tap.at[a] * p.axis[a].dilation - p.axis[a].pad;
      inputs[i] = exists && is_inside(p, in, {}, &ConvAxis::in) ? x + in.offset(p.x) : nullptr;
    }
    tap.at[2] = params.phases.tap(octet.phase, tap.at[2]);
    if (tap.at[2] >= params.phases.filter) continue;
#pragma unroll 1
    for (int channel = first; channel < end; ++channel) {
      Word a[4];
      Word b[8];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        a[i] = inputs[i] == nullptr ? 0 : as_word(to_float<T>(load_readonly(inputs[i] + channel * p.x.c)));
      const auto* const weights = opaque(w + tap.offset(p.w) + channel * p.w.c);
#pragma unroll
      for (int j = 0; j < 8; ++j)
        b[j] =
            as_word(to_float<T>(load_readonly(weights + smaller(octet.first_channel + j, p.out_channels - 1) * p.w.n)));
      add_products<SplitPolicy>(a, b, total);
    }
  }
}

/// Where a thread's four pixels lie in the output.
struct PatchOutputs {
  int offsets[4];   ///< of the first phase, from the box's first image
  Word phases = 0;  ///< those that exist, in a byte for each pixel

  CMPSHIM_DEVICE explicit PatchOutputs(const PatchPlace& place) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Pixel pixel;
      phases |= place.find_output(i, pixel) << 8 * i;
      pixel.image -= place.first_image();
      offsets[i] = pinned(static_cast<int>(pixel.offset(place.params.call.problem.y)));
    }
  }

  /// Bit 8 * i stands for the i-th pixel.
  CMPSHIM_DEVICE Word of_phase(int phase) const { return phases >> phase & 0x01010101U; }
};

/// Gives a thread's true totals, or returns false. Bit 8 * i + j of `real` stands for total[i][j]. fp32 is in doubt
/// only where padding may have met a value that is not finite.
template <class T>
CMPSHIM_DEVICE bool patch_totals(const PatchLoop<T>& loop, int tile, const typename PatchLoop<T>::Sums& sums,
                                 const OctetTerms& terms, Word real, float limit, float (&total)[4][8]) {
  float unscales[8];
  load_vector<F32>(terms.unscales, 0, unscales);
  const float floor = kIsF32<T> ? 0 : loop.floor();
  const float ceiling = kIsF32<T> ? kInfinity : fminf(limit, kFloatMax);
  Word doubts = 0;
  bool is_large = false;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    float least = kFloatMax;
    float sum = 0;
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      total[i][j] = kIsF32<T> ? sums.total[i][j] : mul(sums.total[i][j], unscales[j]);
      least = fminf(least, fabsf(sums.total[i][j]));
      sum = add(sum, fabsf(total[i][j]));
    }
    if ((least >= floor && sum < ceiling) || (real >> 8 * i & 1) == 0) continue;
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      if ((real >> j & 0x01010101U) != 0 && !(fabsf(total[i][j]) < ceiling)) is_large = true;
      if (fabsf(sums.total[i][j]) < floor) doubts |= 1U << (8 * i + j);
    }
  }
  for (doubts &= real; !kIsF32<T> && doubts != 0 && !is_large; doubts &= doubts - 1) {
    if (!loop.has_evidence(tile, lowest_bit(doubts) / 8, lowest_bit(doubts) % 8, floor)) return false;
  }
  return !is_large;
}

/// An Epilogue's layout: one pixel, with a column for each of a thread's channels.
struct OctetLayout {
  static constexpr bool kBiasByRow = false;
  static constexpr bool kStrided = false;

  const ConvProblem& p;
  const Pixel& pixel;
  int first_channel;

  CMPSHIM_DEVICE std::int64_t d(int /*row*/, int col) const {
    return pixel.offset(p.y) + (first_channel + col) * p.y.c;
  }
  CMPSHIM_DEVICE std::int64_t c(int /*row*/, int col) const {
    return pixel.offset(p.z) + (first_channel + col) * p.z.c;
  }
  CMPSHIM_DEVICE std::int64_t bias(int /*row*/, int col) const { return (first_channel + col) * p.bias_stride; }
};

/// For any epilogue. Registers cannot be indexed by a loop, so each total in turn moves to the front.
template <class T>
CMPSHIM_DEVICE void store_one_by_one(const PatchPlace& place, const PatchOctet& octet, float (&total)[4][8]) {
  const ConvCall& call = place.params.call;
  const ConvProblem& p = call.problem;
  Pixel pixel{};
  const Epilogue<OctetLayout> epilogue{
      call.y,   call.z,         call.bias,   {p, pixel, place.group() * p.out_channels + octet.first_channel},
      1,        octet.channels, call.alpha,  call.beta,
      T::kType, p.bias_type,    p.activation};
#pragma unroll 1
  for (int i = 0; i < 4; ++i) {
    const int end = (place.find_output(i, pixel) >> octet.phase & 1) != 0 ? octet.channels : 0;
    pixel.at[2] += octet.phase;
#pragma unroll 1
    for (int j = 0; j < end; ++j) {
      epilogue.template store<PatchPolicy<T>>(0, j, total[0][0]);
#pragma unroll
      for (int n = 0; n < 7; ++n) total[0][n] = total[0][n + 1];
    }
#pragma unroll
    for (int n = 0; n < 24; ++n) total[n / 8][n % 8] = total[n / 8 + 1][n % 8];
  }
}

template <class T>
CMPSHIM_DEVICE void store_patch(const PatchPlace& place, const PatchOutputs& outputs, const PatchOctet& octet,
                                const OctetTerms& terms, float (&total)[4][8]) {
  using Bits = typename T::Bits;
  const ConvCall& call = place.params.call;
  const ConvProblem& p = call.problem;
  if (octet.channels <= 0) return;
  if (call.beta != 0 || p.activation != Activation::none ||
      (call.bias != nullptr && has_large_totals<T, PatchPolicy<T>>(total, call.alpha)))
    return store_one_by_one<T>(place, octet, total);
  if (call.alpha != 1) for_each_cell<4, 8>([&](int i, int j) { total[i][j] = mul(call.alpha, total[i][j]); });
  if (call.bias != nullptr) {
    float biases[8];
    load_vector<F32>(terms.biases, 0, biases);
    for_each_cell<4, 8>([&](int i, int j) { total[i][j] = add(total[i][j], biases[j]); });
    hold_finite<T, PatchPolicy<T>>(total);
  }
  Bits* const y = static_cast<Bits*>(call.y) + place.first_image() * p.y.n +
                  (place.group() * p.out_channels + octet.first_channel) * p.y.c + octet.phase * p.y.space[2];
  Word pixels = outputs.of_phase(octet.phase);
  if (p.y.c == 1 && octet.channels == 8) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if ((pixels >> 8 * i & 1) == 0 || !is_aligned(y + outputs.offsets[i], 0, sizeof(Chunk))) continue;
      store_vector<T>(y, outputs.offsets[i], total[i]);
      pixels ^= 1U << 8 * i;
    }
    if (pixels == 0) return;
  }
  Bits* plane = y;
#pragma unroll
  for (int j = 0; j < 8; ++j, plane += p.y.c) {
    if (j >= octet.channels) break;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Bits value = from_float<T>(total[i][j]);
      if ((pixels >> 8 * i & 1) != 0) plane[outputs.offsets[i]] = value;
    }
  }
}

/// A block that has several tiles does not split K.
template <class T>
CMPSHIM_KERNEL(PatchParams::kThreads, kForTuring ? 3 : 4)
void conv_patch(const PatchParams params) {
  using Totals = Tile64x64;  // has as many for each thread
  const Share share = params.split.share(ceil_div(params.chunks, params.stage_chunks));
  const PatchPlace place(params, share.tile);
  const float limit = trusted_limit(T::kType, params.call.alpha);
  const PatchOutputs outputs(place);
  PatchLoop<T> loop(place, share);
#pragma unroll 1
  for (int tile = place.first_tile; tile < smaller(place.first_tile + params.block_tiles, params.tiles.value); ++tile) {
    const auto octet = [&] { return PatchOctet(params, tile, opaque(place.member())); };
    const auto terms = [&]() -> const OctetTerms& {
      return params.terms[(place.group() * params.tiles.value + tile) * params.across.value + opaque(place.member())];
    };
    float total[4][8] = {};
    if (!params.split.add_parts<PatchPolicy<T>, Totals>(total, limit)) {
      typename PatchLoop<T>::Sums sums;
      loop.run(tile, sums);
      const Word real = octet().channels > 0 ? outputs.of_phase(octet().phase) * ((1U << octet().channels) - 1) : 0;
      if (warp_ballot(!patch_totals(loop, tile, sums, terms(), real, limit, total)) != 0)
        patch_from_definition<T>(place, octet(), share, total);
    }
    if (params.split.computes_part()) return params.split.save<Totals>(total);
    store_patch<T>(place, outputs, octet(), terms(), total);
    warp_barrier();
  }
}

}  // namespace cmpshim
