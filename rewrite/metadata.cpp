#include "rewrite/metadata.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace cmpshim::rewrite {
namespace {

constexpr std::uint8_t kEntryPoint = 0x10;       // in a symbol's st_other
constexpr std::uint32_t kSymbolMask = 0xffffff;  // of a code section's sh_info. Before sm_90, the rest counts registers

/// An EIATTR, as cuobjdump calls it.
struct Attribute {
  std::uint8_t format, kind;
  std::uint16_t value;  // in format 4, the size of what follows
};

constexpr std::uint8_t kRegisterLimit = 0x1b, kRegisterCount = 0x2f, kBranchTargets = 0x34, kSystemCalls = 0x46;

template <class F>
void for_each_attribute(Bytes bytes, F f) {
  while (!bytes.empty()) {
    const auto attribute = read_at<Attribute>(bytes, 0);
    require(attribute.format >= 1 && attribute.format <= 4, Skip::metadata, "an attribute of an unknown format");
    const Bytes words = slice(bytes, sizeof attribute, attribute.format == 4 ? attribute.value : 0);
    f(attribute, words);
    bytes.remove_prefix(sizeof attribute + words.size());
  }
}

/// f(the relocation, its bytes). One without an addend has 0.
template <class F>
void for_each_relocation(const Cubin& cubin, std::size_t section, F f) {
  const std::uint32_t type = cubin.sections()[section].sh_type;
  if (type != SHT_REL && type != SHT_RELA) return;
  const std::size_t size = type == SHT_REL ? sizeof(Elf64_Rel) : sizeof(Elf64_Rela);
  for (std::size_t at = 0; at < cubin.contents(section).size(); at += size) {
    const Bytes bytes = slice(cubin.contents(section), at, size);
    Elf64_Rela relocation{};
    std::memcpy(&relocation, bytes.data(), size);
    require(ELF64_R_SYM(relocation.r_info) < cubin.symbols().size(), Skip::damaged, "a relocation has no symbol");
    f(relocation, bytes);
  }
}

class KernelReader {
 public:
  KernelReader(const Cubin& cubin, std::size_t section, Kernel& kernel)
      : cubin_(cubin), section_(section), kernel_(kernel) {}

  void read_all() {
    for (const std::size_t companion : cubin_.companions(section_)) {
      if (cubin_.sections()[companion].sh_type == kAttributeSection)
        for_each_attribute(cubin_.contents(companion), [&](Attribute a, Bytes words) { read_attribute(a, words); });
      for_each_relocation(cubin_, companion, [&](const Elf64_Rela& r, Bytes bytes) { read_relocation(r, bytes); });
    }
    for (const std::size_t index : cubin_.symbols_in(section_)) {
      const Elf64_Sym& symbol = cubin_.symbols()[index];
      const std::uint64_t entry = cubin_.sections()[cubin_.symbol_table()].sh_offset + index * sizeof symbol;
      const Place start = place_at(symbol.st_value);
      kernel_.references.push_back({entry + offsetof(Elf64_Sym, st_value), start});
      kernel_.references.push_back(
          {entry + offsetof(Elf64_Sym, st_size), place_at(symbol.st_value + symbol.st_size), start});
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && start > 0) kernel_.functions.push_back(start);
    }
  }

 private:
  /// It may be the end.
  [[nodiscard]] Place place_at(std::uint64_t offset) const {
    require(offset % kInstructionSize == 0 && offset / kInstructionSize <= kernel_.size(), Skip::metadata,
            "an offset that is not an instruction's");
    return static_cast<Place>(offset / kInstructionSize);
  }

  Place refer(Bytes words, std::size_t index) {
    const Bytes word = slice(words, 4 * index, 4);
    const Place place = place_at(read_at<std::uint32_t>(word, 0));
    kernel_.references.push_back({cubin_.offset_of(word), place});
    return place;
  }

  void read_attribute(Attribute attribute, Bytes words) {
    const std::size_t count = words.size() / 4;
    // clang-format off
    switch (attribute.kind) {
      case 0x1c: /* exits */ case 0x1d: /* reads of the block's index */ case 0x28: /* cooperative groups */
      case 0x31: /* instructions of the whole warp */
        for (std::size_t i = 0; i < count; ++i) refer(words, i);
        break;
      case 0x2e: /* 16-bit atomics, each with a register */ case 0x44: /* loads, each with its unused bytes */
        for (std::size_t i = 0; i < count; i += 2) refer(words, i);
        break;
      case 0x55: /* annotations, of which we know only those of spills */
        for (std::size_t i = 0; i < count; i += 2) {
          require(read_at<std::uint32_t>(words, 4 * i) == 1, Skip::metadata, "an unknown annotation");
          refer(words, i + 1);
        }
        break;
      case kSystemCalls:
        for (std::size_t i = 0; i < count; ++i) kernel_.system_calls.push_back(refer(words, i));
        break;
      case kBranchTargets:
        while (!words.empty()) words.remove_prefix(read_jump_table(words));
        break;
      case kRegisterLimit:
        kernel_.most_registers = std::min<int>(attribute.value, 255);
        break;
      case 0x05: /* the largest block */ case 0x10: /* the only one */
        kernel_.most_threads = 1;
        for (std::size_t i = 0; i < count; ++i) kernel_.most_threads *= read_at<std::uint32_t>(words, 4 * i);
        break;
      // Parameters, sizes of the cluster and the stack, barriers, versions, and switches of the driver
      case 0x04: case 0x0a: case 0x0f: case 0x17: case 0x19: case 0x1e: case 0x29: case 0x2a: case 0x2b: case 0x30:
      case 0x35: case 0x36: case 0x37: case 0x3d: case 0x3e: case 0x3f: case 0x41: case 0x45: case 0x4c: case 0x50:
      case 0x5f: case 0x66: case 0x6b:
        break;
      default:
        throw NotUnderstood(Skip::metadata, fmt::format("an attribute of kind {:#x}", attribute.kind));
    }
    // clang-format on
  }

  /// The words are the branch, 0, the number of targets, and those. Returns their size.
  std::size_t read_jump_table(Bytes words) {
    const Bytes listed = slice(words, 12, 4 * std::uint64_t{read_at<std::uint32_t>(words, 8)});
    JumpTable table{refer(words, 0), {}};
    const Bytes stored = slice(own_constants(), table_address(table.branch), listed.size());
    require(stored == listed, Skip::metadata, "a jump table that differs from its attribute");
    for (std::size_t i = 0; i < listed.size() / 4; ++i) {
      table.targets.push_back(refer(listed, i));
      refer(stored, i);
    }
    kernel_.jump_tables.push_back(std::move(table));
    return 12 + listed.size();
  }

  /// From the LDC or ULDC that loads the branch's register.
  [[nodiscard]] std::uint64_t table_address(Place branch) const {
    constexpr Field kAddress{38, 16}, kBank{54, 5};
    require(branch < kernel_.size(), Skip::metadata, "a jump table without a branch");
    const bool is_uniform = kernel_.code[branch].opcode() == Opcode::brx_uniform;
    for (Place at = branch; at-- > 0;) {
      const Instruction& i = kernel_.code[at];
      const Access& access = kernel_.accesses[at];
      const bool writes_that_kind = is_uniform ? access.writes_uniform : access.written.count > 0;
      if (!writes_that_kind || i.destination() != kernel_.code[branch][kA]) continue;
      if (i.opcode() == (is_uniform ? Opcode::uldc_indexed : Opcode::ldc) && i[kBank] == 2) return i[kAddress];
      break;
    }
    throw NotUnderstood(Skip::control_flow, "a branch whose table was not found");
  }

  [[nodiscard]] Bytes own_constants() const {
    for (const std::size_t companion : cubin_.companions(section_)) {
      if (cubin_.name(companion).starts_with(".nv.constant2.")) return cubin_.contents(companion);
    }
    throw NotUnderstood(Skip::metadata, "a jump table in no section");
  }

  void read_relocation(const Elf64_Rela& relocation, Bytes bytes) {
    kernel_.relocated.push_back(refer(bytes, offsetof(Elf64_Rela, r_offset) / 4));
    const Elf64_Sym& symbol = cubin_.symbols()[ELF64_R_SYM(relocation.r_info)];
    if (symbol.st_shndx != section_) return;
    // A return address
    require(symbol.st_value == 0 && bytes.size() == sizeof relocation, Skip::metadata, "a relocation into the kernel");
    refer(bytes, offsetof(Elf64_Rela, r_addend) / 4);
  }

  const Cubin& cubin_;
  std::size_t section_;
  Kernel& kernel_;
};

}  // namespace

KernelStore::KernelStore(Cubin& cubin) : cubin_(cubin), is_pointed_into_(cubin.sections().size()) {
  for (std::size_t index = 0; index < cubin.sections().size(); ++index) {
    const Elf64_Shdr& section = cubin.sections()[index];
    if (section.sh_type == kAttributeSection && section.sh_info == 0) {
      for_each_attribute(cubin.contents(index), [&](Attribute attribute, Bytes words) {
        if (attribute.kind == kRegisterCount)
          register_counts_.emplace(read_at<std::uint32_t>(words, 0), slice(words, 4, 4));
      });
    }
    // What the GPU never reads is for debuggers.
    if (section.sh_info >= cubin.sections().size() || (cubin.sections()[section.sh_info].sh_flags & SHF_ALLOC) == 0)
      continue;
    for_each_relocation(cubin, index, [&](const Elf64_Rela& relocation, Bytes) {
      const Elf64_Sym& symbol = cubin.symbols()[ELF64_R_SYM(relocation.r_info)];
      const bool is_whole_function = ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && relocation.r_addend == 0;
      if (symbol.st_shndx < is_pointed_into_.size() && symbol.st_shndx != section.sh_info && !is_whole_function)
        is_pointed_into_[symbol.st_shndx] = true;
    });
  }
}

Kernel KernelStore::read(std::size_t section) const {
  const std::uint32_t symbol = cubin_.sections()[section].sh_info & kSymbolMask;
  require(symbol < cubin_.symbols().size(), Skip::damaged, "code without a symbol");
  require((cubin_.symbols()[symbol].st_other & kEntryPoint) != 0, Skip::device_function, "it is not a kernel");
  require(!is_pointed_into_[section], Skip::metadata, "another section points into it");

  Kernel kernel{cubin_.architecture(), read_array<Instruction>(cubin_.contents(section))};
  kernel.accesses.reserve(kernel.size());
  for (const Instruction& instruction : kernel.code)
    kernel.accesses.push_back(decode(instruction, kernel.architecture));
  kernel.registers = static_cast<int>(cubin_.sections()[section].sh_info >> 24);
  for (auto [count, end] = register_counts_.equal_range(symbol); count != end; ++count) {
    kernel.registers = std::max<int>(kernel.registers, read_at<std::uint8_t>(count->second, 0));
    kernel.register_counts.push_back(cubin_.offset_of(count->second));
  }
  KernelReader(cubin_, section, kernel).read_all();
  return kernel;
}

void KernelStore::write(std::size_t section, const Kernel& kernel, const Layout& layout, int registers) {
  std::string code(bytes_of(layout.code));
  const std::lock_guard lock(writing_);
  for (const Reference& reference : kernel.references)
    cubin_.set_word(reference.offset_in_file, layout.offset_of(reference.place) - layout.offset_of(reference.base));
  cubin_.set_code(section, std::move(code));
  if (registers == kernel.registers) return;
  for (const std::uint64_t offset : kernel.register_counts) cubin_.set_word(offset, registers);
  if (const std::uint32_t info = cubin_.sections()[section].sh_info; info > kSymbolMask) {
    cubin_.set_word(cubin_.offset_of_header(section) + offsetof(Elf64_Shdr, sh_info),
                    (info & kSymbolMask) | static_cast<std::uint32_t>(registers) << 24);
  }
}

}  // namespace cmpshim::rewrite
