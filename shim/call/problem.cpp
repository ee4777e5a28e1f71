#include "shim/call/problem.hpp"

#include "shim/util/text.hpp"

namespace cmpshim {

ParsedProblem parse_problem(std::string_view text) {
  const std::vector<std::string> words = split(folded(text), " \t");
  Fields::require(words.size() >= 2,
                  "a problem is an operation, a type and sizes, such as: gemm f16 m=512 n=512 k=512");
  const Op op = parse_name<Op>(words[0]);
  const DType type = parse_name<DType>(words[1]);
  Fields fields({words.begin() + 2, words.end()});
  if (type < op_traits(op).least_type || type > op_traits(op).most_type)
    throw BadValue(fmt::format("{} does not take {}", name_of(op), name_of(type)));

  Call (*parse)(Fields&, DType) = nullptr;
  for_each_kind([&]<class OpCall>(std::type_identity<OpCall>, std::size_t kind) {
    bool is_meant = op_of_kind(kind) == op;
    if constexpr (requires { &OpCall::claims; }) is_meant = is_meant && OpCall::claims(fields);
    if (is_meant) parse = [](Fields& f, DType t) -> Call { return OpCall::parse(f, t); };
  });
  return {parse(fields, type), fields.finish()};
}

}  // namespace cmpshim
