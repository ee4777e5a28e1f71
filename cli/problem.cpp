#include "cli/problem.hpp"

#include <charconv>
#include <map>

#include "shim/util/text.hpp"

namespace cmpshim::cli {
namespace {

/// The words NAME=VALUE of a problem.
class Fields {
 public:
  explicit Fields(std::span<const std::string> words) {
    for (const std::string& word : words) {
      const std::size_t mark = word.find('=');
      if (mark == std::string::npos) throw BadValue(quote(word) + " is not NAME=VALUE");
      values_[word.substr(0, mark)] = word.substr(mark + 1);
    }
  }

  [[nodiscard]] bool has(const std::string& name) const { return values_.contains(name); }

  /// Without `otherwise`, it must be there.
  std::string text(const char* name, const char* otherwise = nullptr) {
    asked_.emplace_back(name);
    if (!has(name) && otherwise == nullptr) throw BadValue(fmt::format("the problem needs {}=", name));
    return has(name) ? values_.at(name) : otherwise;
  }

  /// Such as 3x3.
  std::vector<int> sizes(const char* name, const char* otherwise = nullptr, int least = 1) {
    const std::string given = text(name, otherwise);
    std::vector<int> numbers;
    for (const std::string& part : split(given, "x")) {
      const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), numbers.emplace_back());
      if (error != std::errc() || end != part.data() + part.size() || numbers.back() < least ||
          numbers.back() > 1 << 30)
        numbers.assign(kAxes + 1, 0);
    }
    if (numbers.empty() || numbers.size() > kAxes)
      throw BadValue(fmt::format("{}: {} is not a whole number from {} to 2^30", name, quote(given), least));
    return numbers;
  }

  int size(const char* name, int otherwise = 0) {
    const std::vector<int> numbers = sizes(name, otherwise == 0 ? nullptr : std::to_string(otherwise).c_str());
    if (numbers.size() > 1) throw BadValue(fmt::format("{} needs one number", name));
    // It keeps every product of a problem's sizes within 64 bits.
    volume_ *= numbers.front();
    if (volume_ > 0x1p58) throw BadValue("the problem is too large");
    return numbers.front();
  }

  bool flag(const char* name, bool otherwise = false) { return sizes(name, otherwise ? "1" : "0", 0).front() != 0; }

  template <class Enum>
  Enum choice(const char* name, Enum otherwise) {
    return parse_name<Enum>(text(name, std::string(name_of(otherwise)).c_str()));
  }

  /// An address that no one reads.
  void* address() { return &storage_[flag("aligned", true) ? 0 : 4]; }

  void refuse_the_rest() const {
    for (const auto& [name, value] : values_) {
      const bool from_a_key = name == "precision" || name == "among" || name == "plan";
      if (!from_a_key && std::ranges::count(asked_, name) == 0)
        throw BadValue(fmt::format("{} is not a field of this problem ({})", quote(name), nearest_of(name, asked_)));
    }
  }

 private:
  alignas(16) static inline std::array<char, 16> storage_{};
  std::map<std::string, std::string> values_;
  std::vector<std::string> asked_;
  double volume_ = 1;
};

Call gemm_from(Fields& f, DType type) {
  GemmCall call = packed_gemm(type, f.size("m"), f.size("n"), f.size("k"), f.size("batch", 1));
  GemmProblem& p = call.problem;
  const std::string layout = f.text("layout", "kkn");
  if (std::ranges::count(names("kkn", "knn", "mkn", "mnn", "kkm", "knm", "mkm", "mnm"), layout) == 0)
    throw BadValue("layout names the contiguous axis of A (k or m), B (k or n) and D (n or m), as in kkn");
  if (layout[0] != 'k') p.a = {1, std::max<std::int64_t>(p.m, 2), p.a.batch};
  if (layout[1] != 'k') p.b = {1, std::max<std::int64_t>(p.n, 2), p.b.batch};
  p.output = p.bias_type = f.choice("out", type);
  if (p.output != type && p.output != DType::f32) throw BadValue("out is the inputs' type, or f32");
  p.activation = f.choice("activation", Activation::none);
  p.math = f.choice("math", VendorMath::f32);
  p.pointer_arrays = f.flag("arrays");
  call.a = f.address();
  call.bias = f.flag("bias") ? call.a : nullptr;
  call.beta.value = f.flag("beta") ? 1 : 0;
  return call;
}

Call conv_from(Fields& f, DType type) {
  const int groups = f.size("groups", 1);
  ConvCall call{{f.size("n", 1), groups, f.size("cin") / groups, f.size("cout") / groups}};
  ConvProblem& p = call.problem;
  p.type = p.bias_type = type;
  p.transposed = f.flag("transposed");
  p.activation = f.choice("activation", Activation::none);
  const std::vector<int> sizes = f.sizes("size");
  double volume = 1.0 * p.batch * p.in_channels * p.out_channels * groups;
  for (std::size_t from_end = 1; from_end <= sizes.size(); ++from_end) {
    const auto along = [&](const std::vector<int>& all) { return all[all.size() - std::min(from_end, all.size())]; };
    ConvAxis& a = p.axis[kAxes - from_end];
    a = {along(sizes),
         0,
         along(f.sizes("filter")),
         along(f.sizes("stride", "1")),
         along(f.sizes("dilation", "1")),
         along(f.sizes("pad", "0", 0))};
    const double reach = (a.filter - 1.0) * a.dilation + 1 - 2.0 * a.pad;
    const double out = p.transposed ? (a.in - 1.0) * a.stride + reach : std::floor((a.in - reach) / a.stride) + 1;
    if (out < 1) throw BadValue("the filter is larger than the padded input");
    volume *= std::max<double>(out, a.in) * a.filter;
    if (volume > 0x1p58 || out > 1 << 30) throw BadValue("the problem is too large");
    a.out = static_cast<int>(out);
  }
  if (f.sizes("cin").front() % groups != 0 || f.sizes("cout").front() % groups != 0)
    throw BadValue("cin and cout must be multiples of groups");
  pack_tensors(p, f.flag("channels_last"));
  call.x = f.address();
  call.bias = f.flag("bias") ? call.x : nullptr;
  call.beta = f.flag("beta") ? 1 : 0;
  return call;
}

Call attention_from(Fields& f, DType type) {
  const int heads = f.size("heads", 1);
  const int kv_heads = f.has("kv_heads") ? f.size("kv_heads") : heads;
  if (heads % kv_heads != 0) throw BadValue("heads is not a multiple of kv_heads");
  AttentionCall c{type,         f.choice("mask", f.flag("causal") ? MaskKind::causal : MaskKind::none),
                  type,         f.size("batch", 1),
                  kv_heads,     heads / kv_heads,
                  f.size("q"),  f.size("kv"),
                  f.size("dim")};
  c.value_dim = f.sizes("value_dim", std::to_string(c.dim).c_str()).front();
  c.q = c.k = c.v = {f.address(), 0, 0, c.dim, 1};
  return c;
}

Call norm_from(Fields& f, DType type) {
  NormCall c{f.choice("kind", NormKind::layer), type, type, type, f.size("rows"), f.size("length"), 1,
             f.sizes("inner", "1").front()};
  c.channels = std::max<std::int64_t>(c.length / c.inner, 1);
  c.x = f.address();
  return c;
}

Call pointwise_from(Fields& f, DType type) {
  if (f.has("axes")) {
    ResampleCall c{f.choice("function", Filter::nearest),
                   type,
                   false,
                   f.flag("channels_last"),
                   std::min(f.size("axes"), kAxes),
                   f.size("batch", 1),
                   f.size("channels")};
    c.axis[2] = {f.size("in"), f.size("out")};
    return c;
  }
  PointwiseCall c{f.choice("function", Function::silu), type, f.flag("strided") ? 2 : 1};
  c.stride = c.length = std::max<std::int64_t>(f.size("elements") / c.rows, 1);
  c.x = f.address();
  return c;
}

Call call_from(Fields& f, Op op, DType type) {
  if (op == Op::eigh ? type < DType::f32 : type > DType::f32)
    throw BadValue(fmt::format("{} does not take {}", name_of(op), name_of(type)));
  switch (op) {
    case Op::gemm:
      return gemm_from(f, type);
    case Op::conv:
      return conv_from(f, type);
    case Op::attention:
      return attention_from(f, type);
    case Op::norm:
      return norm_from(f, type);
    case Op::pointwise:
      return pointwise_from(f, type);
    case Op::softmax:
      return SoftmaxCall{type,       f.choice("out", type), f.size("outer", 1), f.size("length"), f.size("inner", 1),
                         f.address()};
    case Op::eigh:
      break;
  }
  return EighCall{type, false, f.flag("vectors", true), f.size("batch", 1), f.size("n")};
}

}  // namespace

Call parse_problem(std::string_view text) {
  const std::vector<std::string> words = split(folded(text), " \t");
  if (words.size() < 2)
    throw BadValue("a problem is an operation, a type and sizes, such as: gemm f16 m=512 n=512 k=512");
  const Op op = parse_name<Op>(words[0]);
  const DType type = parse_name<DType>(words[1]);
  Fields fields({words.begin() + 2, words.end()});
  Call call = call_from(fields, op, type);
  fields.refuse_the_rest();
  return call;
}

}  // namespace cmpshim::cli
