#include "interpose/torch/abi.hpp"

#include <cstring>
#include <set>

#include "interpose/torch/convolution.hpp"
#include "shim/dispatch/selection.hpp"
#include "shim/util/text.hpp"

namespace cmpshim::torch {
namespace {

template <class T>
concept Packable = requires { T::kPacked; };

/// f(field), for each number, enum and pointer in `value`.
template <class T, class F>
void for_each_field(T& value, F& f) {
  if constexpr (Packable<T>) {
    std::apply([&](auto&... members) { (for_each_field(members, f), ...); }, value.packed());
  } else if constexpr (std::is_array_v<T>) {
    for (auto& element : value) for_each_field(element, f);
  } else {
    f(value);
  }
}

/// Python's bytes promise no alignment.
struct FieldReader {
  const char* next;
  bool all_fit = true;

  template <class T>
  void operator()(T& field) {
    std::conditional_t<std::is_floating_point_v<T>, double, Number> given = 0;
    std::memcpy(&given, std::exchange(next, next + sizeof given), sizeof given);
    if constexpr (std::is_same_v<T, int>) all_fit = all_fit && given <= 1 << 30;
    field = (T)given;  // NOLINT(performance-no-int-to-ptr)
  }
};

template <class Packed>
std::optional<Call> unpack_as(FieldReader& read, Stream stream) {
  Packed call{};
  for_each_field(call, read);
  call.stream = stream;
  if constexpr (requires { call.fits(); }) read.all_fit = read.all_fit && call.fits();
  if (!read.all_fit) return std::nullopt;
  if constexpr (requires { call.to_call(); }) {
    return call.to_call();
  } else {
    return call;
  }
}

/// f(std::type_identity<Packed>, kind), for each kind that the package can pack.
template <class F>
void for_each_layout(F f) {
  for_each_kind([&]<class OpCall>(std::type_identity<OpCall>, std::size_t kind) {
    if constexpr (Packable<PackedAs<OpCall>>) f(std::type_identity<PackedAs<OpCall>>{}, kind);
  });
}

template <class Enum>
std::string json_list() {
  return fmt::format(R"(["{}"])", fmt::join(kNames<Enum>, R"(", ")"));
}

std::string describe_abi() {
  std::vector<std::string> layouts;
  for_each_layout([&]<class Packed>(std::type_identity<Packed>, std::size_t kind) {
    std::string format;  // for Python's struct module
    std::set<std::string> enums;
    const auto note = [&]<class T>(T& /*field*/) {
      format += std::is_floating_point_v<T> ? 'd' : 'q';
      if constexpr (std::is_enum_v<T>) enums.insert(json_list<T>());
    };
    Packed blank{};
    for_each_field(blank, note);
    layouts.push_back(fmt::format(R"("{}": {{"kind": {}, "op": {}, "members": "{}", "format": "{}", "enums": [{}]}})",
                                  kKindNames[kind], kind, index_of(op_of_kind(kind)), Packed::kPacked, format,
                                  fmt::join(enums, ", ")));
  });
  return fmt::format(
      R"({{"revision": {}, "ops": {}, "types": {}, "statuses": {}, "demands": {}, "reasons": {}, "layouts": {{{}}}}})",
      kRevision, json_list<Op>(), json_list<DType>(), json_list<Status>(), json_list<Demand>(), json_list<Reason>(),
      fmt::join(layouts, ",\n"));
}

std::size_t kind_of(FieldReader& read) {
  std::size_t kind = 0;
  read(kind);
  return kind;
}

}  // namespace

const std::string& abi_description() {
  static const std::string& text = *new std::string(describe_abi());
  return text;
}

std::vector<Op> packed_ops() {
  std::vector<Op> ops;
  for_each_layout([&](auto /*type*/, std::size_t kind) { ops.push_back(op_of_kind(kind)); });
  return ops;
}

Op op_of(const void* packed) {
  FieldReader read{static_cast<const char*>(packed)};
  return op_of_kind(kind_of(read));
}

std::optional<Call> unpack(const void* packed, Stream stream) {
  FieldReader read{static_cast<const char*>(packed)};
  const std::size_t given = kind_of(read);
  std::optional<Call> (*unpack_given)(FieldReader&, Stream) = nullptr;
  for_each_layout([&]<class Packed>(std::type_identity<Packed>, std::size_t kind) {
    if (kind == given) unpack_given = unpack_as<Packed>;
  });
  return unpack_given(read, stream);
}

}  // namespace cmpshim::torch
