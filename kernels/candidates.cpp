// Gathers what the operations' folders define: NAME_candidates() and NAME_reference(), for each row of the list.
#include "kernels/candidates.hpp"

#include <algorithm>

#include "kernels/device/verification.hpp"

#define DECLARE(name, ...)                    \
  std::vector<Candidate> name##_candidates(); \
  Reference name##_reference();
#define CANDIDATES(name, ...) name##_candidates,
#define REFERENCE(name, ...) name##_reference,

namespace cmpshim {

CMPSHIM_OPERATIONS(DECLARE, DECLARE)

std::vector<Candidate> joined(std::initializer_list<std::vector<Candidate> (*)()> lists) {
  std::vector<Candidate> all;
  for (const auto list : lists) std::ranges::move(list(), std::back_inserter(all));
  return all;
}

std::vector<Candidate> all_candidates() {
  constexpr std::array kLists{CMPSHIM_OPERATIONS(CANDIDATES, CANDIDATES)};
  std::vector<Candidate> all;
  for (std::size_t kind = 0; kind < kLists.size(); ++kind) {
    for (Candidate& candidate : kLists[kind]()) all.emplace_back(std::move(candidate)).part = part_of_kind(kind);
  }
  return all;
}

Reference reference_for(const Call& call) {
  return std::array{CMPSHIM_OPERATIONS(REFERENCE, REFERENCE)}[call.index()]();
}

}  // namespace cmpshim
