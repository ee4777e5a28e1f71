// What `cmpshim self-test` has found of one card. docs/files.md gives the format.
#pragma once

#include "shim/hardware/replacements.hpp"

namespace cmpshim {

struct SelfTest {
  enum class Result : std::uint8_t {
    passed,
    not_needed,  ///< nothing would be replaced on this card
    failed,
    not_run,  ///< it may run next time
  };

  Result result = Result::not_run;
  FamilySet throttled{};
  std::string cause{};

  [[nodiscard]] bool stands_in_the_way() const { return result == Result::failed || result == Result::not_run; }
  [[nodiscard]] std::string json() const;

  /// Text that is no such JSON gives `not_run`.
  static SelfTest parse(std::string_view json);
};

template <>
inline constexpr auto kNames<SelfTest::Result> = names("passed", "not_needed", "failed", "not_run");

}  // namespace cmpshim
