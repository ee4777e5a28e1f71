// A fat binary: a header, then for each architecture an entry with a cubin or PTX, which may be compressed.
#pragma once

#include "rewrite/bytes.hpp"

namespace cmpshim::rewrite {

struct FatEntry {
  enum class Kind : std::uint16_t { ptx = 1, cubin = 2 };

  Kind kind;
  int architecture;
  bool is_for_one_chip;  ///< as sm_90a, which no later chip runs
  Bytes whole;           ///< with its header

  [[nodiscard]] std::string unpacked() const;

  /// An entry like this one that holds `cubin`, uncompressed.
  [[nodiscard]] std::string repacked(Bytes cubin) const;
};

bool is_fat_binary(Bytes start);

inline constexpr std::size_t kFatHeaderSize = 16;

/// From its header.
std::uint64_t fat_binary_size(Bytes start);

std::vector<FatEntry> entries_of(Bytes fat_binary);

/// An entry for a cubin that was compiled from PTX.
std::string new_entry(Bytes cubin, int architecture);

std::string fat_binary_of(const std::vector<std::string>& entries);

}  // namespace cmpshim::rewrite
