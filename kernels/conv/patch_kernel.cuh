// Around the loop of patch.cuh: packing the weights, the guard, and the stores.
//
// The guard follows range_guard.cuh. A warp that has a sum in doubt computes all of its own again, from the definition.
#pragma once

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
  return to_float<T>(load_readonly(static_cast<const typename T::Bits*>(params.call.w) + p.w_origin + group * p.w_group + input * p.w.c + tap.offset(p.w)));
}

/// Every block of an octet takes the same samples, and so finds the same scales.
template <class T>
CMPSHIM_KERNEL(PatchParams::kThreads, 1)
void patch_pack(const PatchParams params) {
  using Policy = PatchPolicy<T>;
  const ConvProblem& p = params.call.problem;
  const auto steps = static_cast<int>(params.octet_chunks() / 2);
  const unsigned blocks = ceil_div(steps, kPackedAtOnce);
  const auto in_call = static_cast<int>(block_index() / blocks);
  const int group = in_call / params.octets;
  int output = in_call % params.octets;
  const int phase = params.phases.count.take(output);
  output = 8 * output + thread_index() % 8;
  const int lane = thread_index() / 8;

  int exponent = 0;
  if constexpr (kIsHalf2<Policy>) {
    Word state = (thread_index() + 1) * 0x9e3779b9U;
    const auto draw = [&](int count) {
      state = state * 0x2c9277b5U + 0xac564b05U;
      return static_cast<int>(std::uint64_t{state} * count >> 32);
    };
    const Pixel pixel{draw(p.batch), {draw(p.axis[0].in), draw(p.axis[1].in), draw(p.axis[2].in)}};
    const float input = fabsf(load_element(params.call.x, T::kType, pixel.offset(p.x) + draw(p.groups * p.in_channels) * p.x.c));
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
    const int of_input = exponent_to_one(of_inputs[0], of_inputs[1]);
    exponent = exponent_to_one(of_weights[0], of_weights[1]);
    // fp16 goes only upwards, which is exact, and its weights do so for the input too.
    if constexpr (kIsF16<T>) exponent = clamped(exponent + smaller(of_input - 1, 9), 0, 40);
    if (block_index() % blocks == 0 && lane == 0) params.exponents[1 + 8 * in_call + thread_index()] = exponent;
    if (block_index() == 0 && thread_index() == 0) params.exponents[0] = kIsF16<T> ? 0 : of_input;
  }

  Word* const to = params.weights[in_call * params.octet_chunks()].word + thread_index() % 8;
  const int first = static_cast<int>(block_index() % blocks) * kPackedAtOnce;
#pragma unroll
  for (int n = 0; n < kPackedAtOnce; n += PatchParams::kThreads / 8) {
    const int step = smaller(first + n + lane, steps - 1);
    int chunk = step / 4;
    Pixel tap{0, {0, params.plane_taps.take(chunk)}};
    tap.at[2] = params.taps_across.take(tap.at[1]);
    tap.at[0] = chunk / params.chunks;
    const int input = chunk % params.chunks * kPerChunk<T> + step % 4 * Policy::kPerWord;
    const auto scaled = [&](int e) { return mul(patch_weight<T>(params, group, output, phase, input + e, tap), power_of_two(exponent)); };
    const Word word = kIsHalf2<Policy> ? half2_from(scaled(0), scaled(1)) : as_word(scaled(0));
    if (first + n + lane < steps) to[8 * step] = word;
  }
}

template <class T>
CMPSHIM_DEVICE void patch_from_definition(const PatchPlace& place, const Share& share, float (&total)[4][8]) {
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
      for (int a = 0; a < kAxes; ++a) in.at[a] = in.at[a] * p.axis[a].stride + tap.at[a] * p.axis[a].dilation - p.axis[a].pad;
      inputs[i] = exists && is_inside(p, in, {}, &ConvAxis::in) ? x + in.offset(p.x) : nullptr;
    }
    tap.at[2] = params.phases.tap(place.phase(), tap.at[2]);
    if (tap.at[2] >= params.phases.filter) continue;
#pragma unroll 1
    for (int channel = first; channel < end; ++channel) {
      Word a[4];
      Word b[8];
#pragma unroll
      for (int i = 0; i < 4; ++i) a[i] = inputs[i] == nullptr ? 0 : as_word(to_float<T>(load_readonly(inputs[i] + channel * p.x.c)));
      const auto* const weights = opaque(w + tap.offset(p.w) + channel * p.w.c);
#pragma unroll
      for (int j = 0; j < 8; ++j)
        b[j] = as_word(to_float<T>(load_readonly(weights + smaller(place.first_channel() + j, p.out_channels - 1) * p.w.n)));
      add_products<SplitPolicy>(a, b, total);
    }
  }
}

/// Gives a thread's true totals, or returns false. fp32 is in doubt where padding may have met a value that is not finite.
template <class T>
CMPSHIM_DEVICE bool patch_totals(const PatchPlace& place, const Share& share, float limit, float (&total)[4][8]) {
  const PatchParams& params = place.params;
  PatchLoop<T> loop(place, share);
  loop.run();
  const float floor = kIsF32<T> ? 0 : loop.floor();
  const float ceiling = kIsF32<T> ? kInfinity : fminf(limit, kFloatMax);
  float unscales[8];
#pragma unroll
  for (int j = 0; j < 8; ++j)
    unscales[j] = kIsF32<T> ? 1 : power_of_two(-params.exponents[0] - params.exponents[1 + 8 * place.octet_in_call(place.member) + j]);
  float least = kFloatMax;
  float sum = 0;
  for_each_cell<4, 8>([&](int i, int j) {
    total[i][j] = kIsF32<T> ? loop.sums.total[i][j] : mul(loop.sums.total[i][j], unscales[j]);
    least = fminf(least, fabsf(loop.sums.total[i][j]));
    sum = add(sum, fabsf(total[i][j]));
  });
  if (least >= floor && sum < ceiling) return true;

  Word small = 0;
  Word large = 0;
  for_each_cell<4, 8>([&](int i, int j) {
    if (fabsf(loop.sums.total[i][j]) < floor) small |= 1U << (8 * i + j);
    if (!(fabsf(total[i][j]) < ceiling)) large |= 1U << (8 * i + j);
  });
  const Word real = ((1U << place.channels()) - 1) * 0x01010101U;
  for (Word cells = (small | large) & real; cells != 0; cells &= cells - 1) {
    const int cell = lowest_bit(cells);
    if (Pixel pixel; !place.find_output(cell / 8, pixel)) continue;
    if (kIsF32<T> || (large >> cell & 1) != 0 || !loop.has_evidence(cell / 8, cell % 8, floor)) return false;
  }
  return true;
}

/// An Epilogue's layout: one pixel, with a column for each of a thread's channels.
struct OctetLayout {
  static constexpr bool kBiasByRow = false;
  static constexpr bool kStrided = false;

  const ConvProblem& p;
  const Pixel& pixel;
  int first_channel;

  CMPSHIM_DEVICE std::int64_t d(int /*row*/, int col) const { return pixel.offset(p.y) + (first_channel + col) * p.y.c; }
  CMPSHIM_DEVICE std::int64_t c(int /*row*/, int col) const { return pixel.offset(p.z) + (first_channel + col) * p.z.c; }
  CMPSHIM_DEVICE std::int64_t bias(int /*row*/, int col) const { return (first_channel + col) * p.bias_stride; }
};

/// No thread may still need the pool.
template <class T>
CMPSHIM_DEVICE void store_patch(const PatchPlace& place, float (&total)[4][8]) {
  const ConvCall& call = place.params.call;
  const ConvProblem& p = call.problem;
  const int channels = place.channels();
  Pixel pixel{};
  const Epilogue<OctetLayout> epilogue{call.y, call.z, call.bias, {p, pixel, place.group() * p.out_channels + place.first_channel()},
                                       1, channels, call.alpha, call.beta, T::kType, p.bias_type, p.activation};
  if (call.beta != 0 || p.activation != Activation::none || epilogue.template needs_care<T, PatchPolicy<T>>(total)) {
    // Registers cannot be indexed by a loop, so they pass through shared memory.
    auto& held = reinterpret_cast<float (&)[32][PatchParams::kThreads]>(shared_memory<PatchShared>().pool);
    for_each_cell<4, 8>([&](int i, int j) { held[8 * i + j][thread_index()] = total[i][j]; });
#pragma unroll 1
    for (int i = 0; i < 4; ++i) {
      const int end = place.find_output(i, pixel) ? channels : 0;
#pragma unroll 1
      for (int j = 0; j < end; ++j) epilogue.template store<PatchPolicy<T>>(0, j, held[8 * i + j][thread_index()]);
    }
    return;
  }
  if (call.alpha != 1) for_each_cell<4, 8>([&](int i, int j) { total[i][j] = mul(call.alpha, total[i][j]); });
  if (call.bias != nullptr && channels > 0) {
    float biases[8];
#pragma unroll
    for (int j = 0; j < 8; ++j) biases[j] = epilogue.bias_at(0, smaller(j, channels - 1));
    for_each_cell<4, 8>([&](int i, int j) { total[i][j] = add(total[i][j], biases[j]); });
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (!place.find_output(i, pixel)) continue;
    auto* const to = static_cast<typename T::Bits*>(call.y) + epilogue.layout.d(0, 0);
    if (p.y.c == 1 && channels == 8 && is_aligned(to, 0, sizeof(Chunk))) {
      store_vector<T>(to, 0, total[i]);
      continue;
    }
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      if (j < channels) *stepped(to, j, static_cast<int>(p.y.c * sizeof(*to))) = from_float<T>(total[i][j]);
    }
  }
}

template <class T>
CMPSHIM_KERNEL(PatchParams::kThreads, kForTuring ? 3 : 4)
void conv_patch(const PatchParams params) {
  using Totals = PackedTile64x64;  // has as many for each thread
  const Share share = params.split.share(ceil_div(params.chunks, params.stage_chunks));
  const PatchPlace place(params, share.tile);
  const float limit = trusted_limit(T::kType, params.call.alpha);
  float total[4][8] = {};
  if (!params.split.add_parts<PatchPolicy<T>, Totals>(total, limit)) {
    if (warp_ballot(!patch_totals<T>(place, share, limit, total)) != 0) patch_from_definition<T>(place, share, total);
  }
  if (params.split.computes_part()) return params.split.save<Totals>(total);
  barrier();
  store_patch<T>(place, total);
}

}  // namespace cmpshim
