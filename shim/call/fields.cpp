#include "shim/call/fields.hpp"

#include <charconv>

#include "shim/util/text.hpp"

namespace cmpshim {

Fields::Fields(std::span<const std::string> words) {
  for (const std::string& word : words) {
    const std::size_t mark = word.find('=');
    if (mark == std::string::npos) throw BadValue(quote(word) + " is not NAME=VALUE");
    given_[word.substr(0, mark)] = word.substr(mark + 1);
  }
}

void Fields::require(bool holds, const char* fault) {
  if (!holds) throw BadValue(fault);
}

std::vector<std::int64_t> Fields::numbers(const char* name, std::optional<int> otherwise, int least, int bits) {
  if (!has(name) && !otherwise) throw BadValue(fmt::format("the problem needs {}=", name));
  const std::string text = has(name) ? given_.at(name) : std::to_string(*otherwise);
  std::vector<std::int64_t> all;
  const bool are_whole = std::ranges::all_of(split(text, "x"), [&](const std::string& part) {
    const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), all.emplace_back());
    return error == std::errc() && end == part.data() + part.size() && all.back() >= least && all.back() <= 1LL << bits;
  });
  if (!are_whole || all.empty() || all.size() > 3)
    throw BadValue(fmt::format("{}: {} is not a whole number from {} to 2^{}", name, quote(text), least, bits));
  read_[name] = std::to_string(all.front());
  return all;
}

std::int64_t Fields::factor(const char* name, std::optional<int> otherwise, int bits) {
  const std::vector<std::int64_t> all = numbers(name, otherwise, 1, bits);
  if (all.size() > 1) throw BadValue(fmt::format("{} needs one number", name));
  require((volume_ *= static_cast<double>(all.front())) <= 0x1p58, "the problem is too large");
  return all.front();
}

int Fields::size(const char* name, std::optional<int> otherwise) { return factor(name, otherwise, 30); }
std::int64_t Fields::count(const char* name, std::optional<int> otherwise) { return factor(name, otherwise, 40); }

int Fields::number(const char* name, std::optional<int> otherwise, int least) {
  return numbers(name, otherwise, least, 30).front();
}

std::vector<int> Fields::sizes(const char* name, std::size_t axes, std::optional<int> otherwise, int least) {
  const std::vector<std::int64_t> all = numbers(name, otherwise, least, 30);
  std::vector<int> along(axes == 0 ? all.size() : axes, all.front());
  std::copy_n(all.rbegin(), std::min(all.size(), along.size()), along.rbegin());
  read_[name] = fmt::format("[{}]", fmt::join(along, ","));
  return along;
}

std::size_t Fields::index_among(const char* name, std::span<const std::string_view> words, std::size_t otherwise) {
  const std::size_t index = has(name) ? parse_choice(given_.at(name), words) : otherwise;
  read_[name] = json_string(words[index]);
  return index;
}

void* Fields::address() {
  alignas(16) static std::array<char, 16> storage{};
  read_["aligned"] = "null";
  return &storage[has("aligned") && !flag("aligned") ? 4 : 0];
}

std::map<std::string, std::string> Fields::finish() {
  std::vector<std::string> known;
  known.reserve(read_.size());
  for (const auto& [name, value] : read_) known.push_back(name);
  for (const auto& [name, value] : given_) {
    // A table's keys end in these.
    if (name == "precision" || name == "among" || name == "plan") read_[name] = json_string(value);
    if (!read_.contains(name))
      throw BadValue(fmt::format("{} is not a field of this problem ({})", quote(name), nearest_of(name, known)));
  }
  return read_;
}

}  // namespace cmpshim
