// One intercepted call of any operation. shim/call/operation.hpp says what each operation supplies.
#pragma once

#include <variant>

#include "shim/ops/list.hpp"

namespace cmpshim {

#define CMPSHIM_NOTHING(...)
#define CMPSHIM_ENUMERATOR(name, ...) name,
#define CMPSHIM_TEXT(name, ...) std::string_view(#name),
#define CMPSHIM_STRUCT(name, OpCall, folder) , OpCall

enum class Op : std::uint8_t { CMPSHIM_OPERATIONS(CMPSHIM_ENUMERATOR, CMPSHIM_NOTHING) };

template <>
inline constexpr auto kNames<Op> = std::array{CMPSHIM_OPERATIONS(CMPSHIM_TEXT, CMPSHIM_NOTHING)};

template <class, class... OpCalls>
using VariantOfTheRest = std::variant<OpCalls...>;

/// Its index is the call's kind, which is the number of its row.
using Call = VariantOfTheRest<void CMPSHIM_OPERATIONS(CMPSHIM_STRUCT, CMPSHIM_STRUCT)>;

inline constexpr std::array kKindNames{CMPSHIM_OPERATIONS(CMPSHIM_TEXT, CMPSHIM_TEXT)};

/// f(std::type_identity<OpCall>, kind), for each row.
template <class F, std::size_t Kind = 0>
void for_each_kind(F f) {
  f(std::type_identity<std::variant_alternative_t<Kind, Call>>{}, Kind);
  if constexpr (Kind + 1 < std::variant_size_v<Call>) for_each_kind<F, Kind + 1>(f);
}

Op op_of_kind(std::size_t kind);
int part_of_kind(std::size_t kind);
const OpTraits& op_traits(Op op);

CallInfo info_of(const Call& call);
ProblemKey key_of(const Call& call);
std::string key_text(const Call& call);

/// The exact sizes, in the form "gemm f16 m=1 n=2 k=3 batch=1".
std::string describe(const Call& call);

Work vendor_work(const Call& call, const Rates& rates);

// These stand for the members that an operation may lack.

std::optional<Call> half_of(Call call);
std::optional<Call> with_vendor_math(Call call, VendorMath math);
bool is_repeatable(const Call& call);
double finished(const Call& call, double sum);
double least_vendor_share(const Call& call);

}  // namespace cmpshim
