#include "rewrite/fat_binary.hpp"

#include <lz4.h>
#include <zstd.h>

namespace cmpshim::rewrite {
namespace {

struct FatHeader {
  std::uint32_t magic = 0xba55ed50;
  std::uint16_t version = 1;
  std::uint16_t header_size = kFatHeaderSize;
  std::uint64_t size = 0;  // of all entries
};

/// Names and options may follow it.
struct EntryHeader {
  FatEntry::Kind kind = FatEntry::Kind::cubin;
  std::uint16_t version = 0x101;
  std::uint32_t header_size = sizeof(EntryHeader);
  std::uint64_t padded_size = 0;
  std::uint32_t compressed_size = 0;
  std::uint32_t options_offset = 0;
  std::uint16_t minor = 7, major = 1;
  std::uint32_t architecture = 0;
  std::uint32_t name_offset = 0, name_size = 0;
  std::uint64_t flags = 0x11;  // for 64-bit Linux
  std::uint64_t obfuscation = 0;
  std::uint64_t unpacked_size = 0;
};

constexpr std::uint64_t kOtherCompressions = 0x5000;
constexpr std::uint64_t kLz4 = 0x2000;
constexpr std::uint64_t kZstd = 0x8000;
constexpr std::uint64_t kForOneChip = 0x100000;

/// Several times the largest that NVIDIA's libraries have.
constexpr std::uint64_t kLargestEntry = std::uint64_t{512} << 20;

std::string entry_with(std::string header_bytes, Bytes cubin) {
  auto header = read_at<EntryHeader>(header_bytes, 0);
  header.flags &= ~(kLz4 | kZstd);
  header.padded_size = rounded_up(cubin.size(), 8);
  header.compressed_size = header.unpacked_size = 0;
  write_at(header_bytes, 0, header);
  header_bytes.reserve(header_bytes.size() + header.padded_size);
  header_bytes.append(cubin).append(header.padded_size - cubin.size(), '\0');
  return header_bytes;
}

}  // namespace

bool is_fat_binary(Bytes start) { return start.starts_with(bytes_of(FatHeader().magic)); }

std::uint64_t fat_binary_size(Bytes start) {
  const auto header = read_at<FatHeader>(start, 0);
  require(header.version == 1 && header.header_size == kFatHeaderSize, Skip::format, "a fat binary of a new version");
  require(header.size >> 40 == 0, Skip::damaged, "its size is impossible");
  return kFatHeaderSize + header.size;
}

std::vector<FatEntry> entries_of(Bytes fat_binary) {
  std::vector<FatEntry> entries;
  for (Bytes rest = slice(fat_binary, kFatHeaderSize, fat_binary_size(fat_binary) - kFatHeaderSize); !rest.empty();) {
    const auto header = read_at<EntryHeader>(rest, 0);
    require(header.version == EntryHeader().version, Skip::format, "an entry of a new version");
    require(header.header_size >= sizeof header && header.architecture < 1000, Skip::damaged, "an entry is malformed");
    const Bytes whole = rest.substr(0, header.header_size + slice(rest, header.header_size, header.padded_size).size());
    entries.push_back({header.kind, static_cast<int>(header.architecture), (header.flags & kForOneChip) != 0, whole});
    rest.remove_prefix(whole.size());
  }
  return entries;
}

std::string FatEntry::unpacked() const {
  const auto header = read_at<EntryHeader>(whole, 0);
  const Bytes payload = whole.substr(header.header_size);
  require((header.flags & kOtherCompressions) == 0 && header.obfuscation == 0, Skip::format, "an unknown compression");
  if ((header.flags & (kLz4 | kZstd)) == 0) return std::string(payload);

  const Bytes packed = slice(payload, 0, header.compressed_size);
  require(header.unpacked_size <= kLargestEntry && packed.size() <= kLargestEntry, Skip::format, "too large an entry");
  std::string bytes(header.unpacked_size, '\0');
  const std::size_t size = (header.flags & kZstd) != 0
                               ? ZSTD_decompress(bytes.data(), bytes.size(), packed.data(), packed.size())
                               : LZ4_decompress_safe(packed.data(), bytes.data(), static_cast<int>(packed.size()),
                                                     static_cast<int>(bytes.size()));
  require(size == bytes.size(), Skip::damaged, "an entry cannot be decompressed");
  return bytes;
}

std::string FatEntry::repacked(Bytes cubin) const {
  return entry_with(std::string(whole.substr(0, read_at<EntryHeader>(whole, 0).header_size)), cubin);
}

std::string new_entry(Bytes cubin, int architecture) {
  return entry_with(std::string(bytes_of(EntryHeader{.architecture = static_cast<std::uint32_t>(architecture)})),
                    cubin);
}

std::string fat_binary_of(const std::vector<std::string>& entries) {
  FatHeader header;
  for (const std::string& entry : entries) header.size += entry.size();
  std::string bytes(bytes_of(header));
  bytes.reserve(kFatHeaderSize + header.size);
  for (const std::string& entry : entries) bytes += entry;
  return bytes;
}

}  // namespace cmpshim::rewrite
