// The host side of the convolutions that gather each window once, into packed panels.
#include "kernels/conv/candidates.hpp"
#include "kernels/conv/implicit_candidate.cuh"
#include "kernels/core/packing.cuh"
#include "kernels/core/tiles.cuh"

namespace cmpshim {
namespace {

template <class T, class Tile>
struct PackedConv : ImplicitConv<T, Half2Policy, Tile, 3> {
  using Base = ImplicitConv<T, Half2Policy, Tile, 3>;
  using Traits = typename Base::Traits;

  static Candidate candidate() {
    Candidate c = Base::describe("_packed");
    c.work = [](const Call& call, Sms sms) {
      Work all = Base::of_every_phase(call, work(Base::phase(call), sms));
      // A phase of a transposed layer stores its outputs one at a time.
      if (phase_count(std::get<ConvCall>(call).problem) > 1) all.efficiency *= 0.8;
      return all;
    };
    c.scratch = [](const Call& call, std::size_t limit) { return scratch(Base::phase(call), limit); };
    c.launch = [](const Call& call, Scratch scratch) {
      return for_each_phase(std::get<ConvCall>(call), [&](const ConvCall& plain) { return queue(plain, scratch); });
    };
    return c;
  }

 private:
  /// A convolution that is too large for its scratch goes in pieces, of at least so many tiles' rows.
  static constexpr std::int64_t kLeastPiece = 2;

  static PackingPlan<Tile> packing(const ConvProblem& p, std::int64_t tile_rows) {
    return {p.groups, tile_rows, Base::tile_cols(p), p.depth()};
  }

  static Work work(const ConvProblem& p, Sms sms) {
    Work work = Traits::template work<F16>(Base::tiles(p), p.depth(), sms, SIZE_MAX);
    packing(p, Base::tile_rows(p)).add_to(work);
    return work;
  }

  static std::size_t scratch(const ConvProblem& p, std::size_t limit) {
    if (const std::size_t packed = packing(p, Base::tile_rows(p)).bytes(); packed <= limit)
      return packed + Traits::Plan::for_this_device(Base::tiles(p), p.depth(), limit - packed).bytes();
    // Each piece packs the filter again, so the input's part must not be much the smaller.
    const std::int64_t least = std::min(Base::tile_rows(p), std::max(kLeastPiece, Base::tile_cols(p)));
    return packing(p, least).bytes() <= limit ? limit : 0;
  }

  static int queue(const ConvCall& call, Scratch scratch) {
    return queue_rows(Base::params_of(call), Base::tile_rows(call.problem), scratch);
  }

  /// So many tiles' rows, from `params.first_pixel` on.
  static int queue_rows(ImplicitParams params, std::int64_t tile_rows, Scratch scratch) {
    const ConvCall& call = params.conv.call;
    const PackingPlan<Tile> plan = packing(call.problem, tile_rows);
    if (plan.bytes() > scratch.bytes) {
      const int error = queue_rows(params, tile_rows / 2, scratch);
      params.first_pixel += static_cast<int>(tile_rows / 2 * Tile::kRows);
      return error != 0 ? error : queue_rows(params, tile_rows - tile_rows / 2, scratch);
    }
    params.tile_rows = Divisor(tile_rows);
    params.packing = plan.in(scratch);
    const int error = queue_packing<T>(params, plan);
    return error != 0 ? error : Base::template multiply<true>(params, plan.rest_of(scratch));
  }
};

}  // namespace

std::vector<Candidate> packed_conv_candidates() {
  return {PackedConv<F16, PackedTile64x64>::candidate(), PackedConv<BF16, PackedTile64x64>::candidate()};
}

}  // namespace cmpshim
