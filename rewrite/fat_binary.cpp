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

std::string_view FatEntry::options() const {
  const std::uint32_t at = read_at<EntryHeader>(whole, 0).options_offset;
  return at == 0 ? "" : slice(whole, read_at<std::uint32_t>(whole, at), read_at<std::uint32_t>(whole, at + 4ULL));
}

FatWriter::FatWriter() : bytes_(bytes_of(FatHeader())) {}

void FatWriter::add(const FatEntry& like, Bytes cubin) {
  add_with_header(like.whole.substr(0, read_at<EntryHeader>(like.whole, 0).header_size), cubin);
}

void FatWriter::add_compiled(int architecture, Bytes cubin) {
  add_with_header(bytes_of(EntryHeader{.architecture = static_cast<std::uint32_t>(architecture)}), cubin);
}

void FatWriter::add_with_header(Bytes whole_header, Bytes cubin) {
  auto header = read_at<EntryHeader>(whole_header, 0);
  header.flags &= ~(kLz4 | kZstd);
  header.padded_size = rounded_up(cubin.size(), 8);
  header.compressed_size = header.unpacked_size = 0;
  bytes_.reserve(bytes_.size() + whole_header.size() + header.padded_size);
  bytes_.append(bytes_of(header)).append(whole_header.substr(sizeof header));
  bytes_.append(cubin).append(header.padded_size - cubin.size(), '\0');
}

std::string FatWriter::written() && {
  write_at(bytes_, 0, FatHeader{.size = bytes_.size() - kFatHeaderSize});
  return std::move(bytes_);
}

}  // namespace cmpshim::rewrite
