// The frame of kernels that reduce each row to a summary, and then rewrite the row with it.
//
// A team of threads holds a segment of a row in registers. A row that is one segment is read once. A longer one takes
// three launches: each segment's summary, each row's, and the rewriting.
#pragma once

#include <array>
#include <bit>

#include "kernels/core/divisor.cuh"
#include "kernels/core/streaming.cuh"
#include "kernels/core/vectors.cuh"

namespace cmpshim {

// How many values a thread holds. Single elements take more registers than chunks. And a team of few lanes that load
// them would use little of each memory sector, so short rows get larger teams.
inline constexpr int kValuesInChunks = 32;
inline constexpr int kSingleValues = 16;
inline constexpr int kValuesOfShortRows = 8;

inline constexpr int kSplitSegment = 8192;

enum class RowAccess : std::uint8_t {
  short_rows,  ///< by single elements
  single,
  chunks,
  ragged,  ///< by chunks, and the elements before the first and after the last go one to a thread
};

constexpr bool is_in_chunks(RowAccess access) { return access >= RowAccess::chunks; }
constexpr int largest_team(RowAccess access) { return is_in_chunks(access) ? 1024 : 512; }

constexpr int values_of_thread(RowAccess access) {
  return is_in_chunks(access) ? kValuesInChunks : access == RowAccess::single ? kSingleValues : kValuesOfShortRows;
}

/// A ragged row needs a team of 16, and the same place within a chunk in the input and the output.
template <class OpCall>
RowAccess row_access(const OpCall& c) {
  if (c.has_whole_chunks()) return RowAccess::chunks;
  if (c.length > 8 * kValuesInChunks && all_aligned(c.x, c.y)) return RowAccess::ragged;
  return c.length > 8 * kValuesOfShortRows ? RowAccess::single : RowAccess::short_rows;
}

enum class RowPass : std::uint8_t { whole, summarise, rewrite };

struct alignas(16) Summary {
  float first, second, third;
};

struct RowLayout {
  RowPass pass = RowPass::whole;
  RowAccess access;
  int rows;
  int length;
  int team;  ///< a power of two up to 32, or else the whole block
  int teams_per_block;
  int values;        ///< of a thread
  Divisor segments;  ///< of one row
  Summary* of_segments = nullptr;
  Summary* of_rows = nullptr;

  RowLayout(std::int64_t all_rows, std::int64_t row_length, bool split, RowAccess row_access)
      : access(row_access),
        rows(static_cast<int>(all_rows)),
        length(static_cast<int>(row_length)),
        values(values_of_thread(access)),
        segments(split ? ceil_div(length, kSplitSegment) : 1) {
    const int threads = ceil_div(split ? kSplitSegment : length, values);
    team = threads <= 32 ? static_cast<int>(std::bit_ceil(static_cast<unsigned>(threads))) : 32 * ceil_div(threads, 32);
    teams_per_block = team <= 32 ? 128 / team : 1;
  }

  [[nodiscard]] int blocks() const { return ceil_div(rows * segments.value, teams_per_block); }
  [[nodiscard]] constexpr int segment_length(int segment) const {
    return std::min(length - segment * team * values, team * values);
  }
};

/// One thread's part of a segment, in units of `kWidth` neighbouring elements.
template <class T, RowAccess Access>
struct Segment {
  static constexpr bool kRagged = Access == RowAccess::ragged;
  static constexpr int kWidth = is_in_chunks(Access) ? kPerChunk<T> : 1;
  static constexpr int kValues = values_of_thread(Access);
  static constexpr int kUnits = kValues / kWidth;

  const RowLayout& layout;
  int number;  ///< among the segments of all rows
  int row;
  int length;  ///< 0 for a team past the last row
  int lane;
  int first;  ///< of this thread's first unit, in the row
  int body;   ///< how much of the length lies in units
  int loose_at = -1;
  float values[kUnits][kWidth];
  float loose[1] = {};

  CMPSHIM_DEVICE Segment(const RowLayout& of, const void* x) : layout(of) {
    const bool shares_block = of.teams_per_block > 1;
    lane = shares_block ? thread_index() & (of.team - 1) : thread_index();
    number = static_cast<int>(block_index()) * of.teams_per_block +
             (shares_block ? thread_index() >> lowest_bit(of.team) : 0);
    row = number;
    const int segment = of.segments.take(row);
    body = length = row < of.rows ? of.segment_length(segment) : 0;
    first = segment * of.team * kValues;

    const std::int64_t row_offset = std::int64_t{smaller(row, of.rows - 1)} * of.length;
    const auto* start = static_cast<const typename T::Bits*>(x) + row_offset;
    int last = of.length - kWidth;
    RawVector<T, 1> raw_loose{};
    if constexpr (kRagged) {
      const auto head = static_cast<int>(-row_offset & (kWidth - 1));
      body = (length - smaller(head, length)) & -kWidth;
      if (lane < length - body) loose_at = first + lane + (lane < head ? 0 : body);
      if (loose_at >= 0) raw_loose.load(start, loose_at);
      first += head;
      last = head + ((last - head) & -kWidth);
    }
    first += lane * kWidth;

    // A unit past the end repeats the last one, which keeps branches from between the loads.
    RawVector<T, kWidth> raw[kUnits];
#pragma unroll
    for (int u = 0; u < kUnits; ++u) raw[u].load(start, smaller(first + u * of.team * kWidth, last));
#pragma unroll
    for (int u = 0; u < kUnits; ++u) raw[u].widen(values[u]);
    raw_loose.widen(loose);
  }

  CMPSHIM_DEVICE std::int64_t row_start() const { return std::int64_t{row} * layout.length; }

  /// f(a unit or a single element, its place in the row)
  template <class F>
  CMPSHIM_DEVICE void for_each_unit(F f) {
#pragma unroll
    for (int u = 0; u < kUnits; ++u) {
      if ((u * layout.team + lane) * kWidth < body) f(values[u], first + u * layout.team * kWidth);
    }
    if (kRagged && loose_at >= 0) f(loose, loose_at);
  }

  template <class F>
  CMPSHIM_DEVICE void for_each(F f) {
    for_each_unit([&]<int Width>(float(&unit)[Width], int) {
#pragma unroll
      for (int i = 0; i < Width; ++i) f(unit[i]);
    });
  }

  /// Gives the whole team the result. Each use in a kernel needs its own `scratch`.
  template <class Combine>
  CMPSHIM_DEVICE float reduce(float value, float (&scratch)[32], float neutral, Combine combine) const {
    const auto in_warp = [&] {
#pragma unroll
      for (int distance = 16; distance > 0; distance /= 2) {
        if (distance < layout.team) value = combine(value, warp_exchange(value, distance));
      }
    };
    in_warp();
    if (layout.team <= 32) return value;
    if (lane % 32 == 0) scratch[lane / 32] = value;
    barrier();
    value = lane % 32 < layout.team / 32 ? scratch[lane % 32] : neutral;
    in_warp();
    return value;
  }
};

/// Launches the `Op::kernel` of the call's type and the layout's access.
template <class Op, class Params>
int launch_rows(const Params& params) {
  const RowLayout& layout = params.layout;
  return for_type(params.call.type, [&]<class T>(T) {
    const std::array kernels{Op::template kernel<T, RowAccess::short_rows>(),
                             Op::template kernel<T, RowAccess::single>(), Op::template kernel<T, RowAccess::chunks>(),
                             Op::template kernel<T, RowAccess::ragged>()};
    return launch(kernels[static_cast<int>(layout.access)], layout.blocks(), layout.team * layout.teams_per_block,
                  params.call.stream, params);
  });
}

/// The host side. `Op` has `OpCall`, `rows`, `supports`, `kOperations` for an element, `queue_pass`, and
/// `queue_combine`, which has one warp make each row's summary.
template <class Op>
struct WholeRows {
  using OpCall = typename Op::OpCall;

  static bool supports(const OpCall& c) {
    const int longest = values_of_thread(row_access(c)) * largest_team(row_access(c));
    return Op::supports(c) && c.length <= longest && Op::rows(c) <= kLargestExtent;
  }
  static Work work(const OpCall& c, Sms /*sms*/) {
    return streaming_work(c.least_bytes(), Op::kOperations * static_cast<double>(Op::rows(c) * c.length));
  }
  static int queue(const OpCall& c, Scratch /*scratch*/) {
    return Op::queue_pass(c, RowLayout(Op::rows(c), c.length, false, row_access(c)));
  }
};

template <class Op>
struct SplitRows {
  using OpCall = typename Op::OpCall;

  static std::int64_t summaries(const OpCall& c) {
    return Op::rows(c) * (ceil_div<std::int64_t>(c.length, kSplitSegment) + 1);
  }
  static bool supports(const OpCall& c) {
    return Op::supports(c) && c.length > kSplitSegment && c.length <= kLargestExtent && summaries(c) <= kLargestExtent;
  }
  static Work work(const OpCall& c, Sms /*sms*/) {
    return streaming_work(1.5 * c.least_bytes(), Op::kOperations * static_cast<double>(Op::rows(c) * c.length), 3);
  }
  static std::size_t scratch(const OpCall& c, std::size_t /*limit*/) { return summaries(c) * sizeof(Summary); }

  static int queue(const OpCall& c, Scratch scratch) {
    RowLayout layout(Op::rows(c), c.length, true, row_access(c));
    layout.of_rows = static_cast<Summary*>(scratch.data);
    layout.of_segments = layout.of_rows + layout.rows;
    layout.pass = RowPass::summarise;
    if (const int error = Op::queue_pass(c, layout)) return error;
    if (const int error = Op::queue_combine(c, layout)) return error;
    layout.pass = RowPass::rewrite;
    return Op::queue_pass(c, layout);
  }
};

}  // namespace cmpshim
