// Attention for a few queries, as in decoding. It is bound by reading K and V, and computes in fp32.
//
// A block takes up to `Rows` queries that share a head of K and V, over a range of keys. A team of lanes takes one key
// at a time, eight or sixteen channels to a lane, and keeps an online softmax of its own. The teams are merged at the
// end; and so are the ranges, by a second kernel, if the keys are split to fill the card.
#include <bit>

#include "kernels/attention/mask.cuh"
#include "kernels/core/streaming.cuh"
#include "kernels/core/vectors.cuh"

namespace cmpshim {

inline constexpr int kFewThreads = 128;

struct FewQueriesParams {
  AttentionCall call;
  int team;
  int row_blocks;  ///< of one unit
  int splits;
  int split_keys;
  bool has_whole_octets;
  float* partials;  ///< for each row and split: the unnormalised output, the top score, and the sum of the weights

  [[nodiscard]] constexpr int rows() const { return call.group * call.queries; }
  [[nodiscard]] constexpr int partial_size() const { return call.value_dim + 2; }
};

/// A row of one unit.
struct QueryRow {
  int batch, kv_head, head, query;

  QueryRow() = default;
  CMPSHIM_DEVICE QueryRow(const AttentionCall& c, int unit, int row)
      : batch(unit / c.kv_heads),
        kv_head(unit % c.kv_heads),
        head(kv_head * c.group + row / c.queries),
        query(row % c.queries) {}
};

struct Partial {
  float value, top, sum;
};

template <class Part>
CMPSHIM_DEVICE Partial merged(int count, Part part) {
  Partial all{0, -kInfinity, 0};
  for (int i = 0; i < count; ++i) all.top = fmaxf(all.top, part(i).top);
#pragma unroll 4
  for (int i = 0; i < count; ++i) {
    const Partial one = part(i);
    const float share = approx_exp(add(one.top, -exponent_base(all.top)));
    all = {add(all.value, mul(one.value, share)), all.top, add(all.sum, mul(one.sum, share))};
  }
  return all;
}

CMPSHIM_DEVICE void store_output(const AttentionCall& c, const QueryRow& row, int column, const Partial& all) {
  store_element(c.out.data, c.type, c.out.offset(row.batch, row.head, row.query) + column,
                mul(all.value, normaliser(all.sum)));
  if (c.log_sums != nullptr && column == 0) *c.log_sum_of(row.batch, row.head, row.query) = log_sum(all.top, all.sum);
}

/// A lane's channels of one row. Its octets are as far apart as the team is wide.
template <class T, int Octets>
struct LaneChannels {
  Octet<T> octets[Octets];

  CMPSHIM_DEVICE void load(auto whole, const HeadTensor& tensor, std::int64_t row, int channels, int team) {
#pragma unroll
    for (int n = 0; n < Octets; ++n)
      octets[n].load(whole, tensor.data, row, 8 * ((thread_index() & (team - 1)) + n * team), channels, tensor.col);
  }

  CMPSHIM_DEVICE float operator[](int i) const { return octets[i / 8][i % 8]; }
};

template <class T, int Rows, int Octets>
CMPSHIM_KERNEL(kFewThreads, 2)
void attention_few_queries(const FewQueriesParams params) {
  constexpr int kKeysAtOnce = 4 / Octets;
  constexpr int kChannels = 8 * Octets;
  const AttentionCall& c = params.call;
  const auto block = static_cast<int>(block_index());
  const int first_row = block % params.row_blocks * Rows;
  const int split = block / params.row_blocks % params.splits;
  const int unit = block / params.row_blocks / params.splits;
  const int teams = kFewThreads / params.team;

  QueryRow rows[Rows];
  float q[Rows][kChannels];
  float output[Rows][kChannels] = {};
  float top[Rows];
  float sum[Rows] = {};
  fill(top, -kInfinity);
#pragma unroll
  for (int r = 0; r < Rows; ++r) {
    rows[r] = QueryRow(c, unit, smaller(first_row + r, params.rows() - 1));
    LaneChannels<T, Octets> own;
    own.load(std::false_type(), c.q, c.q.offset(rows[r].batch, rows[r].head, rows[r].query), c.dim, params.team);
#pragma unroll
    for (int i = 0; i < kChannels; ++i) q[r][i] = own[i];
  }

  const int end = split * params.split_keys + smaller(params.split_keys, c.keys - split * params.split_keys);
#pragma unroll 1
  for (int first = split * params.split_keys; first < end; first += teams * kKeysAtOnce) {
    LaneChannels<T, Octets> k[kKeysAtOnce];
    LaneChannels<T, Octets> v[kKeysAtOnce];
    const auto key_of = [&](int u) { return first + u * teams + thread_index() / params.team; };
    with_usual_flag(params.has_whole_octets, [&](auto whole) {
#pragma unroll
      for (int u = 0; u < kKeysAtOnce; ++u) {
        const int key = smaller(key_of(u), end - 1);
        k[u].load(whole, c.k, c.k.offset(rows[0].batch, rows[0].kv_head, key), c.dim, params.team);
        v[u].load(whole, c.v, c.v.offset(rows[0].batch, rows[0].kv_head, key), key_of(u) < end ? c.value_dim : 0,
                  params.team);
      }
    });
    float scores[Rows][kKeysAtOnce] = {};
    for_each_cell<Rows, kKeysAtOnce>([&](int r, int u) {
#pragma unroll
      for (int i = 0; i < kChannels; ++i) scores[r][u] = SplitPolicy::mul_add(q[r][i], k[u][i], scores[r][u]);
    });
    for (int distance = params.team / 2; distance > 0; distance /= 2) {
      for_each_cell<Rows, kKeysAtOnce>(
          [&](int r, int u) { scores[r][u] = add(scores[r][u], warp_exchange(scores[r][u], distance)); });
    }
    for_each_cell<Rows, kKeysAtOnce>(
        [&](int r, int u) { scores[r][u] = key_of(u) < end ? mul(scores[r][u], c.scale) : -kInfinity; });
    if (c.mask_kind != MaskKind::none) {
      for_each_cell<Rows, kKeysAtOnce>([&](int r, int u) {
        scores[r][u] =
            masked(scores[r][u], mask_term(c, rows[r].batch, rows[r].head, rows[r].query, smaller(key_of(u), end - 1)));
      });
    }
#pragma unroll
    for (int r = 0; r < Rows; ++r) {
      float highest = top[r];
#pragma unroll
      for (const float score : scores[r]) highest = fmaxf(highest, score);
      const float base = exponent_base(highest);
      const float decay = approx_exp(add(top[r], -base));
      top[r] = highest;
      sum[r] = mul(sum[r], decay);
#pragma unroll
      for (float& value : output[r]) value = mul(value, decay);
#pragma unroll
      for (int u = 0; u < kKeysAtOnce; ++u) {
        const float weight = approx_exp(add(scores[r][u], -base));
        sum[r] = add(sum[r], weight);
#pragma unroll
        for (int i = 0; i < kChannels; ++i) output[r][i] = SplitPolicy::mul_add(weight, v[u][i], output[r][i]);
      }
    }
  }

  auto& shares = shared_memory<float[Rows][kChannels + 2][kFewThreads]>();
  for_each_cell<Rows, kChannels + 2>([&](int r, int i) {
    shares[r][i][thread_index()] = i < kChannels ? output[r][i % kChannels] : i == kChannels ? top[r] : sum[r];
  });
  barrier();
  for (int at = thread_index(); at < smaller(Rows, params.rows() - first_row) * c.value_dim; at += kFewThreads) {
    const int r = at / c.value_dim;
    const int column = at % c.value_dim;
    const Partial all = merged(teams, [&](int team) {
      const int thread = team * params.team + (column / 8 & (params.team - 1));
      const int own = column % 8 + (column / 8 < params.team ? 0 : 8);
      return Partial{shares[r][own][thread], shares[r][kChannels][thread], shares[r][kChannels + 1][thread]};
    });
    if (params.partials == nullptr) {
      store_output(c, QueryRow(c, unit, first_row + r), column, all);
      continue;
    }
    float* to = params.partials +
                ((std::int64_t{unit} * params.rows() + first_row + r) * params.splits + split) * params.partial_size();
    to[column] = all.value;
    if (column == 0) to[c.value_dim] = all.top;
    if (column == 0) to[c.value_dim + 1] = all.sum;
  }
}

/// One block for each row.
CMPSHIM_KERNEL(kFewThreads, 1)
void attention_merge_splits(const FewQueriesParams params) {
  const AttentionCall& c = params.call;
  const auto row = static_cast<int>(block_index());
  for (int column = thread_index(); column < c.value_dim; column += kFewThreads) {
    const Partial all = merged(params.splits, [&](int split) {
      const float* from = params.partials + (std::int64_t{row} * params.splits + split) * params.partial_size();
      return Partial{from[column], from[c.value_dim], from[c.value_dim + 1]};
    });
    store_output(c, QueryRow(c, row / params.rows(), row % params.rows()), column, all);
  }
}

namespace {

template <bool Split>
struct FewQueries {
  using OpCall = AttentionCall;

  static int rows_at_once(const AttentionCall& c) { return c.group * c.queries == 1 ? 1 : 4; }

  static int octets(const AttentionCall& c) { return ceil_div(std::max(c.dim, c.value_dim), 256); }

  static FewQueriesParams params_of(const AttentionCall& c) {
    constexpr std::int64_t kEnoughBlocks = 256;
    constexpr int kLeastKeys = 128;
    FewQueriesParams p{
        c,
        static_cast<int>(std::bit_ceil(static_cast<unsigned>(ceil_div(std::max(c.dim, c.value_dim), 8 * octets(c))))),
        ceil_div(c.group * c.queries, rows_at_once(c)),
        1,
        c.keys,
        c.has_whole_octets(),
        nullptr};
    if (c.mask_kind == MaskKind::causal) p.call.keys = std::min(c.keys, c.queries);
    if (Split) {
      const auto wanted =
          static_cast<int>(std::min<std::int64_t>(ceil_div(kEnoughBlocks, c.units() * p.row_blocks), 64));
      p.split_keys = ceil_div(ceil_div(p.call.keys, wanted), kLeastKeys) * kLeastKeys;
      p.splits = ceil_div(p.call.keys, p.split_keys);
    }
    return p;
  }

  static bool supports(const AttentionCall& c) {
    if (c.queries > 32 || octets(c) > 2 || c.units() * c.group * c.queries > 1 << 24) return false;
    const FewQueriesParams p = params_of(c);
    return (!Split || p.splits > 1) && p.split_keys <= 4 * kLongestPlainSum;
  }

  static Work work(const AttentionCall& c, Sms sms) {
    const FewQueriesParams p = params_of(c);
    const double products =
        static_cast<double>(c.units()) * p.row_blocks * rows_at_once(c) * p.call.keys * 16 * octets(c) * p.team;
    const double busy = std::min(1.0, static_cast<double>(c.units()) * p.row_blocks * p.splits / (2 * sms.count));
    Work work = streaming_work(c.least_bytes() / busy, 3 * products, Split ? 2 : 1);
    work.efficiency = 0.7 * busy;
    return work;
  }

  static int queue(const AttentionCall& c, Scratch scratch) {
    FewQueriesParams p = params_of(c);
    p.partials = Split ? static_cast<float*>(scratch.data) : nullptr;
    const int error = for_type(c.type, [&]<class T>(T) {
      const auto of_one_row = octets(c) == 1 ? attention_few_queries<T, 1, 1> : attention_few_queries<T, 1, 2>;
      const auto of_four = octets(c) == 1 ? attention_few_queries<T, 4, 1> : attention_few_queries<T, 4, 2>;
      return launch(rows_at_once(c) == 1 ? of_one_row : of_four, c.units() * p.row_blocks * p.splits, kFewThreads,
                    c.stream, p);
    });
    return error != 0 || !Split ? error
                                : launch(attention_merge_splits, c.units() * p.rows(), kFewThreads, c.stream, p);
  }
};

struct SplitKeys : FewQueries<true> {
  static std::size_t scratch(const AttentionCall& c, std::size_t /*limit*/) {
    const FewQueriesParams p = params_of(c);
    return sizeof(float) * c.units() * p.rows() * p.splits * p.partial_size();
  }
};

}  // namespace

std::vector<Candidate> few_query_attention_candidates() {
  std::vector<Candidate> list;
  add_for_each_type<FewQueries<false>>(list, Op::attention, "attention_few");
  add_for_each_type<SplitKeys>(list, Op::attention, "attention_few_ranges");
  for (Candidate& candidate : list) candidate.typical_factor = 2;
  return list;
}

}  // namespace cmpshim
