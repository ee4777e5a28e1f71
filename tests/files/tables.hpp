#pragma once

#include <gmock/gmock.h>

#include "tests/shim/fakes.hpp"

namespace cmpshim::test {

/// A table named "card" in a folder of its own.
class Tables : public FakeTest {
 protected:
  Table open() { return {folder, "card", log}; }
  static std::string line(const std::string& key) {
    return R"({"format":1,"key":")" + key + R"(","use":"half2"})" + "\n";
  }

  Log log{LogLevel::warn, sink()};
  std::filesystem::path file = folder / "card.jsonl";
  TuningResult result{"split", {{"split", 1.5}, {"vendor", 9}}};
};

}  // namespace cmpshim::test
