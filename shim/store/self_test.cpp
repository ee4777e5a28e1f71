#include "shim/store/self_test.hpp"

#include <nlohmann/json.hpp>

#include "shim/util/text.hpp"

namespace cmpshim {

std::string SelfTest::json() const {
  nlohmann::ordered_json root{
      {"self_test", name_of(result)}, {"cause", cause}, {"throttled", nlohmann::ordered_json::array()}};
  for (std::size_t family = 0; family < kCount<Family>; ++family) {
    if (throttled[family]) root["throttled"].push_back(kNames<Family>[family]);
  }
  return root.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

SelfTest SelfTest::parse(std::string_view json) {
  try {
    const auto root = nlohmann::ordered_json::parse(json);
    SelfTest found{
        parse_name<Result>(root.at("self_test").get<std::string>()), {}, root.at("cause").get<std::string>()};
    for (const auto& family : root.at("throttled"))
      found.throttled.set(index_of(parse_name<Family>(family.get<std::string>())));
    return found;
  } catch (const std::exception&) {
    return {.cause = "it ended without an answer"};
  }
}

}  // namespace cmpshim
