#include "kernels/conv/candidates.hpp"
#include "kernels/conv/winograd.cuh"
#include "kernels/gemm/candidates.hpp"

namespace cmpshim {
namespace {

const Candidate& gemm_for(const GemmCall& product, Sms sms) {
  return inner_gemm(product, sms, {"f32_split_128x64", "f32_split_64x64", "f16_half2_128x64", "f16_half2_64x64"});
}

/// Tiles of Deep x Flat x Flat outputs.
template <class T, class Cell, int Deep, int Flat>
struct WinogradConv {
  static Candidate candidate() {
    const std::string tile =
        (Deep == 1 ? "" : std::to_string(Deep) + "x") + std::to_string(Flat) + "x" + std::to_string(Flat);
    Candidate c = describe_transform_candidate<T>((kHalf2 ? "conv_half2_winograd_" : "conv_winograd_") + tile);
    if constexpr (kHalf2) {
      // In three dimensions one layer keeps the bound, but a few in a row err by over five times what the vendor's do.
      c.precision = Deep == 1 ? Precision::balanced : Precision::fast;
      c.needs = families({PolicyTraits<Half2Policy>::kFamily});
    }
    c.supports = [](const Call& call) { return supports(std::get<ConvCall>(call)); };
    c.scratch = [](const Call& call, std::size_t limit) {
      const auto pieces = plan(std::get<ConvCall>(call).problem, limit);
      return pieces ? scratch_to_ask(*pieces, pieces->bytes(), limit) : 0;
    };
    c.work = [](const Call& call, Sms sms) { return work(std::get<ConvCall>(call).problem, sms); };
    c.launch = [](const Call& call, Scratch scratch) {
      return for_each_phase(std::get<ConvCall>(call), [&](const ConvCall& plain) { return queue(plain, scratch); });
    };
    return c;
  }

 private:
  static constexpr bool kHalf2 = kIsF16<Cell>;
  static constexpr int kCellBytes = size_of(Cell::kType);
  static constexpr int kPoints = (Deep == 1 ? 1 : Deep + 2) * (Flat + 2) * (Flat + 2);

  /// The transforms amplify the rounding of the sum over channels, the more so the larger the tile.
  static constexpr int kMostChannels = Flat == 4 ? 2560 : 16384;

  static bool supports(const ConvCall& call) {
    const ConvProblem& p = call.problem;
    // A larger alpha would bring out what its cells have lost to underflow.
    if (kHalf2 && !(std::abs(call.alpha) <= 1)) return false;
    return is_dense(call) && is_within_limits(p) && p.in_channels <= kMostChannels &&
           p.axis[0].filter == (Deep == 1 ? 1 : 3) && p.axis[1].filter == 3 && p.axis[2].filter == 3;
  }

  static std::array<int, kAxes> tiles_along(const ConvProblem& p) {
    return {ceil_div(p.axis[0].out, Deep), ceil_div(p.axis[1].out, Flat), ceil_div(p.axis[2].out, Flat)};
  }

  static std::int64_t tile_count(const ConvProblem& p) {
    const auto along = tiles_along(p);
    return std::int64_t{p.batch} * along[0] * along[1] * along[2];
  }

  /// Tiles are counted up to whole chunks, so that the GEMM can move them a chunk at a time.
  static int padded(std::int64_t tiles) {
    return static_cast<int>(ceil_div<std::int64_t>(tiles, kPerChunk<Cell>) * kPerChunk<Cell>);
  }

  static std::optional<Pieces> plan(const ConvProblem& p, std::size_t scratch) {
    return Pieces::plan(p, padded(tile_count(p)), kPoints * kCellBytes, scratch, 128, 32);
  }

  static Work work(const ConvProblem& p, Sms sms) {
    const std::int64_t tiles = padded(tile_count(p));
    const GemmCall product = packed_gemm(Cell::kType, p.out_channels, tiles, p.in_channels, kPoints);
    Work work = gemm_for(product, sms).work(product, sms);
    // The transforms do not overlap with the product. Each cell that they move takes 20 to 30 instructions.
    const double cells = least_bytes(product.problem) / kCellBytes;
    work.operations[Family::fmul_fadd] += (kHalf2 ? 3 : 32) * cells;
    if constexpr (kHalf2) work.operations[Family::hfma2_mma] += 18 * cells;
    work.bytes_apart = least_bytes(p) + kCellBytes * cells;
    return work;
  }

  static int queue(const ConvCall& call, Scratch scratch) {
    const ConvProblem& p = call.problem;
    const Pieces pieces = plan(p, scratch.bytes).value();
    const auto along = tiles_along(p);
    const Grid tiles{{Divisor(along[0]), Divisor(along[1]), Divisor(along[2])}};
    auto* const filters = static_cast<char*>(scratch.data);
    char* const inputs = filters + pieces.filter_bytes;
    char* const outputs = inputs + pieces.input_bytes;

    const Candidate* gemm = nullptr;  // one for all pieces, so that only the first can fail to load it

    return pieces.for_each([&](Piece piece) {
      const int places = piece.tiles;
      piece.tiles = static_cast<int>(std::min<std::int64_t>(places, tile_count(p) - piece.first_tile));
      // Scratch follows the tensor's contiguous axis. `room` is the places that it is laid out for.
      const auto transform = [&](auto kernel, void* data, int used, int room, int channels, bool by_channel) {
        const TransformParams params{ConvParams(call),
                                     tiles,
                                     piece,
                                     Pairs(used, channels, by_channel),
                                     data,
                                     room * channels,
                                     by_channel ? channels : 1,
                                     by_channel ? 1 : room};
        return launch(kernel, params.pairs.blocks(), Pairs::kThreads, call.stream, params);
      };
      const bool x_by_channel = p.x.c == 1;
      const bool y_by_channel = p.y.c == 1;
      GemmCall product = packed_gemm(Cell::kType, piece.channels, places, p.in_channels, kPoints);
      product.a = filters;
      product.b = inputs;
      product.d = outputs;
      product.stream = call.stream;
      if (!x_by_channel) product.problem.b = {1, places, product.problem.b.batch};
      if (y_by_channel) {
        product.problem.d = {1, piece.channels, product.problem.d.batch};
        product = transposed(product);
      }

      if (gemm == nullptr) gemm = &gemm_for(product, multiprocessors());

      int error = 0;
      if (piece.first_tile == 0) {
        error = transform(winograd_filter<T, Cell, Deep, Flat>, filters, piece.channels, piece.channels, p.in_channels,
                          true);
      }
      if (error == 0)
        error = transform(winograd_input<T, Cell, Deep, Flat>, inputs, places, places, p.in_channels, x_by_channel);
      if (error == 0) error = gemm->launch(product, {});
      if (error == 0)
        error =
            transform(winograd_output<T, Cell, Deep, Flat>, outputs, piece.tiles, places, piece.channels, y_by_channel);
      return error;
    });
  }
};

}  // namespace

std::vector<Candidate> winograd_conv_candidates() {
  return {
      WinogradConv<F16, F32, 1, 4>::candidate(),  WinogradConv<F16, F32, 2, 2>::candidate(),
      WinogradConv<BF16, F32, 1, 4>::candidate(), WinogradConv<BF16, F32, 2, 2>::candidate(),
      WinogradConv<F32, F32, 1, 2>::candidate(),  WinogradConv<F32, F32, 1, 4>::candidate(),
      WinogradConv<F32, F32, 2, 2>::candidate(),  WinogradConv<F16, F16, 1, 2>::candidate(),
      WinogradConv<F16, F16, 2, 2>::candidate(),
  };
}

}  // namespace cmpshim
