#include "kernels/conv/candidates.hpp"
#include "kernels/conv/fft.cuh"
#include "kernels/conv/fft_library.hpp"

namespace cmpshim {
namespace {

constexpr std::size_t kAlignment = 256;

/// The size of the transforms, and the pieces that the work is cut into.
struct FftPlan {
  std::array<int, kAxes> window;
  std::array<int, kAxes> tile;
  std::array<int, kAxes> tiles;
  Pieces pieces;

  [[nodiscard]] std::int64_t points() const { return std::int64_t{window[0]} * window[1] * window[2]; }
  [[nodiscard]] std::int64_t reals() const { return std::int64_t{window[0]} * window[1] * (window[2] + 2); }

  /// cuFFT's work space comes first, and is as large as all the rest.
  [[nodiscard]] std::size_t work_bytes() const { return ceil_div(pieces.bytes(), kAlignment) * kAlignment; }
  [[nodiscard]] std::size_t bytes() const { return 2 * (pieces.bytes() + kAlignment); }

  /// FFMA is counted for what cuFFT runs: about 0.7 of them for each point and stage of a real transform.
  [[nodiscard]] Work work(const ConvProblem& p) const {
    const double in = p.in_channels;
    const double out = p.out_channels;
    const double cells = in * out + pieces.all_tiles * (in * pieces.passes_over_input() + out);
    const auto size = static_cast<double>(points());
    Work work{{}, least_bytes(p) + 8 * sizeof(float) * cells * size, 0.5};
    work.operations[Family::ffma] = 0.7 * cells * size * std::log2(size);
    work.operations[Family::fmul_fadd] =
        2 * work.operations[Family::ffma] + size * (40 * cells + 8 * in * out * pieces.all_tiles);
    return work;
  }
};

/// Of the sizes that cuFFT is quick at and that are no larger than `cap`, the one that covers an axis with fewest
/// points.
int window_along(const ConvAxis& axis, int cap) {
  if (axis.filter == 1) return 1;
  int best = 0;
  std::int64_t fewest = 0;
  for (const int size : {16, 24, 32, 40, 48, 64, 80, 96, 128, 160, 192, 256, 320, 384, 512}) {
    if (size > cap || size < axis.filter + 3) continue;
    const std::int64_t covered = std::int64_t{ceil_div(axis.out, size - axis.filter + 1)} * size;
    if (best == 0 || covered < fewest) std::tie(best, fewest) = std::pair(size, covered);
  }
  return best;
}

std::optional<FftPlan> plan(const ConvProblem& p, std::size_t scratch) {
  if (scratch / 2 <= kAlignment) return std::nullopt;
  std::optional<FftPlan> best;
  const auto cost = [&](const FftPlan& f) { return f.work(p).operations[Family::fmul_fadd]; };
  for (const int cap : {16, 32, 48, 64, 96, 128, 256, 512}) {
    FftPlan f{};
    for (int a = 0; a < kAxes; ++a) {
      f.window[a] = window_along(p.axis[a], cap);
      f.tile[a] = std::max(f.window[a] - p.axis[a].filter + 1, 1);
      f.tiles[a] = ceil_div(p.axis[a].out, f.tile[a]);
    }
    if (f.points() == 0) continue;
    const std::int64_t tiles = std::int64_t{p.batch} * f.tiles[0] * f.tiles[1] * f.tiles[2];
    const auto pieces =
        Pieces::plan(p, tiles, f.reals() * sizeof(float), scratch / 2 - kAlignment, kSpectraChannels, 1);
    if (!pieces) continue;
    f.pieces = *pieces;
    if (!best || cost(f) < cost(*best)) best = f;
  }
  return best;
}

/// Below 7 x 7, the direct kernels always win.
bool supports(const ConvCall& call) {
  const ConvProblem& p = call.problem;
  return is_dense(call) && is_within_limits(p) && p.taps() >= 49 && p.axis[1].filter > 1 && p.axis[2].filter > 1 &&
         p.in_channels <= 4096 && fft_is_available();
}

template <class T>
int queue(const ConvCall& call, Scratch scratch) {
  const ConvProblem& p = call.problem;
  const FftPlan f = plan(p, scratch.bytes).value();
  const auto after = [](void* start, std::size_t bytes) {
    return reinterpret_cast<float*>(static_cast<char*>(start) + bytes);
  };
  float* const filters = after(scratch.data, f.work_bytes());
  float* const inputs = after(filters, f.pieces.filter_bytes);
  float* const outputs = after(inputs, f.pieces.input_bytes);
  const auto batches = [&](const Piece& piece) {
    return std::array{FftBatch{f.window, piece.channels * p.in_channels, false},
                      FftBatch{f.window, piece.tiles * p.in_channels, false},
                      FftBatch{f.window, piece.tiles * piece.channels, true}};
  };

  // Planning can fail, and must do so before any output is written.
  int error = f.pieces.for_each([&](const Piece& piece) {
    int result = 0;
    for (const FftBatch& batch : batches(piece)) result = result != 0 ? result : prepare_fft(batch, f.work_bytes());
    return result;
  });
  if (error != 0) return error;

  return f.pieces.for_each([&](const Piece& piece) {
    const auto over_cells = [&](auto kernel, float* data, const FftBatch& batch, int channels) {
      const FftParams params{ConvParams(call),
                             piece,
                             {{Divisor(f.window[0]), Divisor(f.window[1]), Divisor(f.window[2] + 2)}},
                             {{Divisor(f.tiles[0]), Divisor(f.tiles[1]), Divisor(f.tiles[2])}},
                             {f.tile[0], f.tile[1], f.tile[2]},
                             Divisor(channels),
                             data,
                             static_cast<int>(batch.count * f.reals()),
                             1 / static_cast<float>(f.points())};
      if (error == 0) error = launch(kernel, ceil_div(params.count, kFftThreads), kFftThreads, call.stream, params);
    };
    const auto transform = [&](const FftBatch& batch, float* data) {
      if (error == 0) error = run_fft(batch, data, scratch.data, call.stream);
    };
    const auto [of_filters, of_inputs, of_outputs] = batches(piece);
    if (piece.first_tile == 0) {
      over_cells(fft_fill<T, false>, filters, of_filters, p.in_channels);
      transform(of_filters, filters);
    }
    over_cells(fft_fill<T, true>, inputs, of_inputs, p.in_channels);
    transform(of_inputs, inputs);
    const int blocks = ceil_div(piece.channels, kSpectraChannels);
    const SpectraParams spectra{reinterpret_cast<Complex*>(filters),
                                reinterpret_cast<Complex*>(inputs),
                                reinterpret_cast<Complex*>(outputs),
                                Divisor(f.reals() / 2),
                                Divisor(blocks),
                                p.in_channels,
                                piece.channels,
                                static_cast<int>(f.reals() / 2 * blocks * piece.tiles)};
    if (error == 0)
      error = launch(fft_multiply<kSpectraChannels>, ceil_div(spectra.count, kFftThreads), kFftThreads, call.stream,
                     spectra);
    transform(of_outputs, outputs);
    over_cells(fft_store<T>, outputs, of_outputs, piece.channels);
    return error;
  });
}

template <class T>
Candidate fft_candidate() {
  Candidate c = describe_transform_candidate<T>("conv_fft");
  c.supports = [](const Call& call) { return supports(std::get<ConvCall>(call)); };
  c.scratch = [](const Call& call, std::size_t limit) {
    const auto f = plan(std::get<ConvCall>(call).problem, limit);
    // cuFFT could fail after a piece has been stored, and then another kernel starts again.
    if (f && !f->pieces.is_whole() && !is_repeatable(std::get<ConvCall>(call))) return std::size_t{0};
    return f ? scratch_to_ask(f->pieces, f->bytes(), limit) : 0;
  };
  c.work = [](const Call& call, Sms) {
    const ConvProblem& p = std::get<ConvCall>(call).problem;
    return plan(p, SIZE_MAX).value().work(p);
  };
  c.launch = [](const Call& call, Scratch scratch) {
    return for_each_phase(std::get<ConvCall>(call), [&](const ConvCall& plain) { return queue<T>(plain, scratch); });
  };
  return c;
}

}  // namespace

std::vector<Candidate> fft_conv_candidates() {
  return {fft_candidate<F16>(), fft_candidate<BF16>(), fft_candidate<F32>()};
}

}  // namespace cmpshim
