// What the rewriting of kernels has done. docs/rewriting.md explains each figure.
#pragma once

#include "shim/types.hpp"

namespace cmpshim {

/// Why a kernel, or a whole image, is loaded as it was.
enum class Skip : std::uint8_t {
  instruction,
  control_flow,
  metadata,
  device_function,
  exempt,
  format,
  damaged,
  ptx,
  mixed_cards,
  self_test,
  refused,
};

template <>
inline constexpr auto kNames<Skip> = names("instruction", "control_flow", "metadata", "device_function", "exempt",
                                           "format", "damaged", "ptx", "mixed_cards", "self_test", "refused");

struct RewriteCounts {
  std::uint64_t modules = 0;
  std::uint64_t kernels = 0;
  std::uint64_t ffma = 0;
  std::uint64_t ffma_kept = 0;
  std::uint64_t dp4a = 0;
  std::uint64_t dp4a_kept = 0;
  std::uint64_t cached = 0;  ///< of the modules
  std::array<std::uint64_t, kCount<Skip>> skipped{};

  static RewriteCounts of_one(Skip reason) {
    RewriteCounts counts;
    counts.skipped[index_of(reason)] = 1;
    return counts;
  }

  RewriteCounts& operator+=(const RewriteCounts& more);
  bool operator==(const RewriteCounts&) const = default;
};

struct RewriteFigure {
  const char* name;
  std::uint64_t RewriteCounts::* member;
};

inline constexpr RewriteFigure kRewriteFigures[] = {
    {"modules", &RewriteCounts::modules}, {"kernels", &RewriteCounts::kernels},
    {"ffma", &RewriteCounts::ffma},       {"ffma_kept", &RewriteCounts::ffma_kept},
    {"dp4a", &RewriteCounts::dp4a},       {"dp4a_kept", &RewriteCounts::dp4a_kept},
    {"cached", &RewriteCounts::cached}};

inline RewriteCounts& RewriteCounts::operator+=(const RewriteCounts& more) {
  for (const RewriteFigure& figure : kRewriteFigures) this->*figure.member += more.*figure.member;
  for (std::size_t reason = 0; reason < skipped.size(); ++reason) skipped[reason] += more.skipped[reason];
  return *this;
}

/// The counts that are not 0, by their enumerators' names.
template <class Json, class Enum, class Counts>
Json json_by_name(const Counts& counts) {
  Json json = Json::object();
  for (std::size_t i = 0; i < kCount<Enum>; ++i) {
    if (const std::uint64_t count = counts[i]; count > 0) json[std::string(kNames<Enum>[i])] = count;
  }
  return json;
}

/// As the report has them.
template <class Json>
Json json_of_counts(const RewriteCounts& counts) {
  Json json;
  for (const RewriteFigure& figure : kRewriteFigures) json[figure.name] = counts.*figure.member;
  json["skipped"] = json_by_name<Json, Skip>(counts.skipped);
  return json;
}

}  // namespace cmpshim
