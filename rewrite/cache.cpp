#include "rewrite/cache.hpp"

#include <sys/mman.h>

#include <map>

#include "rewrite/hash.hpp"

namespace cmpshim::rewrite {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kTrailerSize = sizeof(RewriteCounts) + kHashSize;
constexpr std::uint64_t kDiskBlock = 4096;

/// With the key, so that a file is good under one name only.
std::string checksum_of(const std::string& key, Bytes image, const RewriteCounts& counts) {
  return hash_of(key + hash_of(image).append(bytes_of(counts)));
}

}  // namespace

std::optional<Stored> Cache::find(const std::string& key) const {
  if (folder_.empty()) return std::nullopt;
  const fs::path path = folder_ / key;
  const SharedBytes file = map_private_file(path);
  const bool has_trailer = file != nullptr && file->size() >= kTrailerSize;
  const Bytes image = has_trailer ? file->substr(0, file->size() - kTrailerSize) : Bytes();
  const auto counts = has_trailer ? read_at<RewriteCounts>(*file, image.size()) : RewriteCounts();
  std::error_code ignored;
  if (!has_trailer || !file->ends_with(checksum_of(key, image, counts))) {
    fs::remove(path, ignored);
    return std::nullopt;
  }
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  // The driver reads only the kernels that are launched.
  madvise(const_cast<char*>(file->data()), file->size(), MADV_DONTNEED);
  return Stored{image.empty() ? nullptr : part_of(file, image), counts};
}

void Cache::store(const std::string& key, const Rewritten& rewritten) {
  if (folder_.empty()) return;
  const Bytes image = rewritten.image ? *rewritten.image : Bytes();
  replace_private_file(folder_ / key, {image, bytes_of(rewritten.counts), checksum_of(key, image, rewritten.counts)});
  unchecked_ += rounded_up(image.size() + kTrailerSize, kDiskBlock);
  if (unchecked_ < size_limit_ / 16) return;
  unchecked_ = 0;
  remove_least_used();
}

/// Drafts that a killed process has left are files like any other, and so go in their turn.
void Cache::remove_least_used() const {
  std::multimap<fs::file_time_type, std::pair<fs::path, std::uint64_t>, std::greater<>> by_use;
  std::error_code gone;
  for (const fs::directory_entry& file : fs::directory_iterator(folder_, gone)) {
    const std::uint64_t size = file.file_size(gone);
    if (!gone) by_use.emplace(file.last_write_time(gone), std::pair(file.path(), rounded_up(size, kDiskBlock)));
  }
  std::uint64_t total = size_limit_ / 16;  // room for what is written before the next look
  for (const auto& [time, file] : by_use) {
    total += file.second;
    if (total > size_limit_) fs::remove(file.first, gone);
  }
}

}  // namespace cmpshim::rewrite
