// A fat binary: a header, then for each architecture an entry with a cubin or PTX, which may be compressed.
#pragma once

#include "rewrite/bytes.hpp"

namespace cmpshim::rewrite {

struct FatEntry {
  enum class Kind : std::uint16_t { ptx = 1, cubin = 2 };  // NOLINT(performance-enum-size): as in the file

  Kind kind;
  int architecture;
  bool is_for_one_chip;  ///< as sm_90a, which no later chip runs
  Bytes whole;           ///< with its header

  [[nodiscard]] std::string unpacked() const;

  /// Of PTX: those that the driver gives to its compiler.
  [[nodiscard]] std::string_view options() const;
};

bool is_fat_binary(Bytes start);

inline constexpr std::size_t kFatHeaderSize = 16;

/// From its header.
std::uint64_t fat_binary_size(Bytes start);

std::vector<FatEntry> entries_of(Bytes fat_binary);

/// It compresses nothing.
class FatWriter {
 public:
  FatWriter();

  void add(const FatEntry& unchanged) { bytes_ += unchanged.whole; }
  void add(const FatEntry& like, Bytes cubin);
  void add_compiled(int architecture, Bytes cubin);

  [[nodiscard]] std::string written() &&;

 private:
  void add_with_header(Bytes whole_header, Bytes cubin);

  std::string bytes_;
};

}  // namespace cmpshim::rewrite
