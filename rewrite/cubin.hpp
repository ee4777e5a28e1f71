// A cubin: an ELF file with a section of code for each function.
#pragma once

#include <elf.h>

#include <map>

#include "rewrite/bytes.hpp"

namespace cmpshim::rewrite {

/// The type of the sections that hold attributes.
inline constexpr std::uint32_t kAttributeSection = SHT_LOPROC;

bool is_cubin(Bytes start);

/// From its header: up to the end of its last table. The sections come before those.
std::uint64_t cubin_size(Bytes start);

/// 75 for sm_75.
int cubin_architecture(Bytes start);

class Cubin {
 public:
  /// `bytes` must outlast this.
  explicit Cubin(Bytes bytes);

  [[nodiscard]] int architecture() const { return architecture_; }
  [[nodiscard]] const std::vector<Elf64_Shdr>& sections() const { return sections_; }
  [[nodiscard]] Bytes contents(std::size_t section) const;
  [[nodiscard]] std::string_view name(std::size_t section) const;

  /// The sections that belong to one of code: its attributes, constants and relocations.
  [[nodiscard]] const std::vector<std::size_t>& companions(std::size_t section) const { return companions_[section]; }

  [[nodiscard]] std::size_t symbol_table() const { return symbol_table_; }
  [[nodiscard]] const std::vector<Elf64_Sym>& symbols() const { return symbols_; }
  [[nodiscard]] const std::vector<std::size_t>& symbols_in(std::size_t section) const { return defined_[section]; }

  /// Where these lie in the file.
  [[nodiscard]] std::uint64_t offset_of_header(std::size_t section) const;
  [[nodiscard]] std::uint64_t offset_of(Bytes part) const { return part.data() - bytes_.data(); }

  /// Changes a field outside the code.
  void set_word(std::uint64_t offset, std::uint32_t value) { words_.emplace_back(offset, value); }

  /// The size that a section of code must be a multiple of, so that what follows it stays aligned.
  [[nodiscard]] std::uint64_t code_unit() const { return code_unit_; }

  /// It grows by a multiple of `code_unit`.
  void set_code(std::size_t section, std::string code) {
    code_[sections_[section].sh_offset] = {section, std::move(code)};
  }

  [[nodiscard]] std::string written() const;

 private:
  struct NewCode {
    std::size_t section;
    std::string bytes;
  };

  void check_layout();

  Bytes bytes_;
  Elf64_Ehdr header_;
  int architecture_;
  std::vector<Elf64_Shdr> sections_;
  std::vector<std::vector<std::size_t>> companions_, defined_;
  std::size_t symbol_table_ = 0;
  std::vector<Elf64_Sym> symbols_;
  std::uint64_t code_unit_ = 128;
  std::vector<std::pair<std::uint64_t, std::uint32_t>> words_;
  std::map<std::uint64_t, NewCode> code_;  ///< by the offset in the file
};

}  // namespace cmpshim::rewrite
