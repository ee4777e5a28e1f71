#include "rewrite/cubin.hpp"

#include <algorithm>
#include <bit>

namespace cmpshim::rewrite {
namespace {

/// Of these, only the attributes, the relocations and the constants can point into code.
bool is_known_section(std::uint32_t type) {
  constexpr std::uint32_t kLastOfProcessor = SHT_LOPROC + 0xb;  // up to it: call graphs, prototypes and kinds of memory
  constexpr std::uint32_t kCompatibility = SHT_LOPROC + 0x86;
  return type <= SHT_REL || (type >= SHT_LOPROC && type <= kLastOfProcessor) || type == kCompatibility;
}

std::uint64_t size_in_file(const Elf64_Shdr& section) {
  return section.sh_type == SHT_NOBITS || section.sh_type == SHT_NULL ? 0 : section.sh_size;
}

}  // namespace

bool is_cubin(Bytes start) { return start.starts_with(ELFMAG); }

std::uint64_t cubin_size(Bytes start) {
  const auto header = read_at<Elf64_Ehdr>(start, 0);
  require((header.e_shoff | header.e_phoff) >> 40 == 0, Skip::damaged, "its size is impossible");
  return std::max({header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr),
                   header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr), sizeof header});
}

int cubin_architecture(Bytes start) {
  const auto header = read_at<Elf64_Ehdr>(start, 0);
  require(header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_machine == EM_CUDA, Skip::format,
          "an ELF file, but not a cubin");
  const int version = header.e_ident[EI_ABIVERSION];
  require(version == 7 || version == 8, Skip::format, "a cubin of a new version");
  return static_cast<int>(header.e_flags >> (version == 7 ? 0 : 8) & 0xff);
}

Cubin::Cubin(Bytes bytes)
    : bytes_(bytes), header_(read_at<Elf64_Ehdr>(bytes, 0)), architecture_(cubin_architecture(bytes)) {
  require(header_.e_type == ET_EXEC, Skip::format, "a cubin that has yet to be linked");
  require(header_.e_shentsize == sizeof(Elf64_Shdr) && header_.e_shstrndx < header_.e_shnum &&
              (header_.e_phnum == 0 || header_.e_phentsize == sizeof(Elf64_Phdr)),
          Skip::format, "tables of an unknown layout");
  sections_ = read_array<Elf64_Shdr>(slice(bytes, header_.e_shoff, header_.e_shnum * sizeof(Elf64_Shdr)));
  check_layout();

  companions_.resize(sections_.size());
  defined_.resize(sections_.size());
  for (std::size_t index = 0; index < sections_.size(); ++index) {
    const Elf64_Shdr& section = sections_[index];
    require(is_known_section(section.sh_type), Skip::format, "a section of an unknown type");
    if (section.sh_type == SHT_SYMTAB) {
      symbol_table_ = index;
    } else if ((section.sh_flags & SHF_EXECINSTR) == 0 && section.sh_info < sections_.size()) {
      companions_[section.sh_info].push_back(index);
    }
  }
  symbols_ = read_array<Elf64_Sym>(contents(symbol_table_));
  for (std::size_t index = 0; index < symbols_.size(); ++index) {
    if (symbols_[index].st_shndx < sections_.size()) defined_[symbols_[index].st_shndx].push_back(index);
  }
}

/// No two parts overlap, so that code can grow by moving all that follows it.
void Cubin::check_layout() {
  std::vector<std::pair<std::uint64_t, std::uint64_t>> parts{{0, sizeof header_},
                                                             {header_.e_shoff, header_.e_shnum * sizeof(Elf64_Shdr)}};
  if (header_.e_phnum > 0) parts.emplace_back(header_.e_phoff, header_.e_phnum * sizeof(Elf64_Phdr));
  for (const Elf64_Shdr& section : sections_) {
    if (size_in_file(section) == 0) continue;
    require(section.sh_addralign <= 4096, Skip::format, "a section with an unusual alignment");
    code_unit_ = std::max(code_unit_, std::bit_ceil(section.sh_addralign));
    parts.emplace_back(section.sh_offset, section.sh_size);
  }
  std::ranges::sort(parts);
  std::uint64_t end = 0;
  for (const auto& [offset, size] : parts) {
    require(offset >= end, Skip::format, "sections that overlap");
    end = offset + slice(bytes_, offset, size).size();
  }
}

Bytes Cubin::contents(std::size_t section) const {
  const std::uint64_t size = size_in_file(sections_[section]);
  return bytes_.substr(size == 0 ? 0 : sections_[section].sh_offset, size);
}

std::string_view Cubin::name(std::size_t section) const {
  const Bytes names = contents(header_.e_shstrndx);
  const Bytes rest = names.substr(slice(names, 0, sections_[section].sh_name).size());
  return rest.substr(0, rest.find('\0'));
}

std::uint64_t Cubin::offset_of_header(std::size_t section) const {
  return header_.e_shoff + section * sizeof(Elf64_Shdr);
}

std::string Cubin::written() const {
  std::map<std::uint64_t, std::uint64_t> growth{{0, 0}};  // of all that ends at or before each old offset
  for (const auto& [offset, code] : code_) {
    const std::uint64_t old_size = sections_[code.section].sh_size;
    const std::uint64_t so_far = growth.rbegin()->second + code.bytes.size() - old_size;
    growth[offset + old_size] = so_far;
  }
  const auto moved = [&](std::uint64_t offset) { return offset + std::prev(growth.upper_bound(offset))->second; };

  std::string out;
  out.reserve(moved(bytes_.size()));
  std::uint64_t copied = 0;
  for (const auto& [offset, code] : code_) {
    out.append(bytes_.substr(copied, offset - copied)).append(code.bytes);
    copied = offset + sections_[code.section].sh_size;
  }
  out.append(bytes_.substr(copied));
  for (const auto& [offset, value] : words_) write_at(out, moved(offset), value);

  for (std::size_t index = 0; index < sections_.size(); ++index) {
    auto section = read_at<Elf64_Shdr>(out, moved(offset_of_header(index)));
    if (size_in_file(section) > 0)
      section.sh_size = moved(section.sh_offset + section.sh_size) - moved(section.sh_offset);
    section.sh_offset = moved(section.sh_offset);
    write_at(out, moved(offset_of_header(index)), section);
  }
  for (std::size_t index = 0; index < header_.e_phnum; ++index) {
    const std::uint64_t place = moved(header_.e_phoff) + index * sizeof(Elf64_Phdr);
    auto segment = read_at<Elf64_Phdr>(out, place);
    const std::uint64_t grown = moved(segment.p_offset + segment.p_filesz) - moved(segment.p_offset) - segment.p_filesz;
    segment.p_offset = moved(segment.p_offset);
    segment.p_filesz += grown;
    segment.p_memsz += grown;
    write_at(out, place, segment);
  }
  Elf64_Ehdr header = header_;
  header.e_shoff = moved(header.e_shoff);
  header.e_phoff = moved(header.e_phoff);
  write_at(out, 0, header);
  return out;
}

}  // namespace cmpshim::rewrite
