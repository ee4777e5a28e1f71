#include "rewrite/values.hpp"

#include <memory>
#include <unordered_map>

namespace cmpshim::rewrite {
namespace {

using Origin = Value::Origin;

constexpr int kUniformRegisters = 64;

/// The value in each register, and then in each uniform one.
using Contents = std::array<ValueId, 256 + kUniformRegisters>;

bool is_power_of_two(const Operand& operand) {
  return operand.kind == Operand::Kind::number && (operand.bits & 0x7fffff) == 0;
}

bool is_zero_register(const Operand& operand) { return operand.kind == Operand::Kind::reg && operand.bits == kZero; }

class ValueTracer {
 public:
  ValueTracer(const Kernel& kernel, const Flow& flow, const RegisterUse& registers)
      : kernel_(kernel), flow_(flow), registers_(registers), values_(1), arriving_(flow.blocks.size()) {
    values_.reserve(kernel.size());
    find_clobbered();
  }

  std::vector<Value> trace() && {
    for (const Subroutine& subroutine : flow_.subroutines) trace_subroutine(subroutine);
    return std::move(values_);
  }

 private:
  void find_clobbered() {
    clobbered_.resize(flow_.subroutines.size());
    for (bool has_changed = true; has_changed;) {
      has_changed = false;
      for (std::size_t index = clobbered_.size(); index-- > 1;) {
        RegisterSet written;
        for (const std::size_t b : flow_.subroutines[index].blocks) {
          const Block& block = flow_.blocks[b];
          for (Place at = block.begin; at < block.end; ++at)
            kernel_.accesses[at].written.for_each([&](Register reg) { written[reg] = true; });
          if (block.callee) written |= clobbered_[*block.callee];
        }
        has_changed = has_changed || written != clobbered_[index];
        clobbered_[index] = written;
      }
    }
  }

  void trace_subroutine(const Subroutine& subroutine) {
    std::unordered_map<std::size_t, std::size_t> rank;
    for (const std::size_t block : subroutine.blocks) rank.emplace(block, rank.size());
    std::vector<bool> heads_loop(subroutine.blocks.size());
    for (const std::size_t block : subroutine.blocks) {
      for (const std::size_t next : flow_.blocks[block].next) {
        if (rank[next] <= rank[block]) heads_loop[rank[next]] = true;
      }
    }

    arriving_[subroutine.entry] = std::make_unique<Contents>();
    for (ValueId& value : *arriving_[subroutine.entry])
      value = add({subroutine.entry == 0 ? Origin::input : Origin::hidden});
    for (const std::size_t index : subroutine.blocks) {
      const Block& block = flow_.blocks[index];
      const std::unique_ptr<Contents> contents = std::move(arriving_[index]);
      held_ = contents.get();
      if (heads_loop[rank[index]])
        for_each_live(index, [&](int reg) { (*held_)[reg] = add({Origin::either, {(*held_)[reg]}}); });
      for (place_ = block.begin; place_ < block.end; ++place_) step();
      if (block.callee) hide(clobbered_[*block.callee]);
      for (const std::size_t next : block.next) {
        if (rank[next] > rank[index]) {
          arrive(next);
        } else {
          for_each_live(next, [&](int reg) { ++values_[(*held_)[reg]].uses; });
        }
      }
    }
  }

  template <class F>
  void for_each_live(std::size_t block, F f) const {
    for (int reg = 0; reg < kernel_.registers; ++reg) {
      if (registers_.live_before(block)[reg]) f(reg);
    }
  }

  void arrive(std::size_t block) {
    if (arriving_[block] == nullptr) {
      arriving_[block] = std::make_unique<Contents>(*held_);
      return;
    }
    Contents& there = *arriving_[block];
    for_each_live(block, [&](int reg) { there[reg] = either(there[reg], (*held_)[reg]); });
  }

  void hide(const RegisterSet& written) {
    for (int reg = 0; reg < kernel_.registers; ++reg) {
      if (written[reg]) (*held_)[reg] = add({Origin::hidden});
    }
  }

  ValueId add(Value value) {
    const auto id = static_cast<ValueId>(values_.size());
    value.place = place_;
    for (const ValueId source : value.sources) {
      ++values_[source].uses;
      values_[source].last_user = id;
    }
    values_.push_back(value);
    return id;
  }

  ValueId either(ValueId first, ValueId second) {
    return first == second ? first : add({Origin::either, {first, second}});
  }

  /// Each number and each constant is one value, however often it is loaded.
  ValueId literal(Operand::Kind kind, std::uint32_t bits) {
    const bool is_number = kind == Operand::Kind::number;
    const auto [entry, is_new] = literals_.try_emplace(std::uint64_t{bits} << 1 | (is_number ? 1 : 0));
    if (is_new) entry->second = add({is_number ? Origin::number : Origin::input, {}, bits});
    return entry->second;
  }

  ValueId value_of(const Operand& operand) {
    if (is_zero_register(operand)) return literal(Operand::Kind::number, 0);
    if (operand.kind == Operand::Kind::reg) return (*held_)[operand.bits];
    return operand.kind == Operand::Kind::uniform ? (*held_)[256 + operand.bits] : literal(operand.kind, operand.bits);
  }

  /// The word of a constant that a load takes, so many registers on.
  ValueId loaded_constant(const Instruction& i, int word) {
    return literal(Operand::Kind::constant, static_cast<std::uint32_t>((i[{40, 19}] + word) << 8));
  }

  ValueId of_registers(Origin origin, const Access& access) {
    Value value{origin};
    for (std::size_t s = 0; s < access.read.size(); ++s)
      value.sources[s] = access.read[s].count > 0 ? (*held_)[access.read[s].first] : kNoValue;
    return add(value);
  }

  /// Of an instruction that writes a register. `word` counts from its first.
  ValueId result(const Instruction& i, const Access& access, int word) {
    const auto of_two = [&](Origin origin) { return add({origin, {value_of(i.a()), value_of(i.wide())}}); };
    switch (i.opcode()) {
      case Opcode::mov:
        return value_of(i.wide());
      case Opcode::sel:
      case Opcode::fsel:
      case Opcode::fmnmx:
        return of_two(Origin::either);
      case Opcode::fadd:
        if (is_zero_register(i.wide())) return value_of(i.a());
        if (is_zero_register(i.a())) return value_of(i.wide());
        return value_of(i.a()) == value_of(i.wide()) ? add({Origin::either, {value_of(i.a())}}) : of_two(Origin::sum);
      case Opcode::fmul:
        return is_power_of_two(i.wide()) ? add({Origin::either, {value_of(i.a())}, i.wide().bits})
                                         : of_two(Origin::product);
      case Opcode::ffma:
        return add({Origin::fused, {value_of(i.a()), value_of(i.b()), value_of(i.c())}});
      case Opcode::imad:
      case Opcode::hfma2_mma:  // the compiler's other ways to copy
        if (is_zero_register(i.a())) return value_of(i.c());
        if (i.b().kind == Operand::Kind::number && i.b().bits == 1 && is_zero_register(i.c())) return value_of(i.a());
        break;
      case Opcode::shfl:
        return add({Origin::sum, {value_of(i.a())}});
      case Opcode::lop3:
        return of_registers(Origin::either, access);
      case Opcode::mufu: {
        const std::uint64_t function = i[{74, 4}];
        constexpr std::uint64_t kEx2 = 2, kRcp = 4, kRsq = 5;
        return add({function == kEx2                       ? Origin::exponential
                    : function == kRcp || function == kRsq ? Origin::reciprocal
                                                           : Origin::function,
                    {value_of(i.wide())}});
      }
      case Opcode::ldc:
        if (i[kA] == kZero) return loaded_constant(i, word);
        break;
      case Opcode::ldl:
        return add({Origin::hidden});
      default:
        break;
    }
    const bool is_fp16 =
        (i.opcode() >= Opcode::hadd2 && i.opcode() <= Opcode::hmul2) || i.opcode() == Opcode::hfma2_mma;
    const bool is_conversion = is_fp16 || (i[kOpcode] >= 0x104 && i[kOpcode] <= 0x113);
    if (is_conversion || access.is_prompt)
      return of_registers(is_conversion ? Origin::function : Origin::other, access);
    count_uses(access);
    return add({Origin::input});
  }

  void count_uses(const Access& access) {
    access.for_each_read([&](Register reg) { ++values_[(*held_)[reg]].uses; });
  }

  void step() {
    const Instruction& i = kernel_.code[place_];
    const Access& access = kernel_.accesses[place_];
    if (i.opcode() == Opcode::fsetp && i.wide().kind == Operand::Kind::number) {
      add({Origin::comparison, {value_of(i.a()), value_of(i.wide())}});
    } else if (access.written.count == 0) {
      count_uses(access);
    }
    int word = 0;
    access.written.for_each([&](Register reg) {
      const ValueId value = result(i, access, word++);
      (*held_)[reg] = access.always_writes ? value : either((*held_)[reg], value);
    });
    if (i.opcode() == Opcode::call_absolute) hide(RegisterSet(0xfff8));  // R3 to R15 are the callee's
    if (!access.writes_uniform) return;
    const std::size_t first = i[{16, 6}];
    const bool is_load = i.opcode() == Opcode::uldc;
    for (int part = 0; part < (is_load && i[{73, 3}] == 5 ? 2 : 1); ++part) {
      (*held_)[256 + (first + part) % kUniformRegisters] = is_load                      ? loaded_constant(i, part)
                                                           : i.opcode() == Opcode::umov ? value_of(i.wide())
                                                                                        : add({Origin::input});
    }
  }

  const Kernel& kernel_;
  const Flow& flow_;
  const RegisterUse& registers_;
  std::vector<Value> values_;
  std::vector<RegisterSet> clobbered_;               ///< by each subroutine
  std::vector<std::unique_ptr<Contents>> arriving_;  ///< at each block that is yet to be traced
  std::unordered_map<std::uint64_t, ValueId> literals_;
  Contents* held_ = nullptr;
  Place place_ = 0;
};

}  // namespace

std::vector<Value> trace_values(const Kernel& kernel, const Flow& flow, const RegisterUse& registers) {
  return ValueTracer(kernel, flow, registers).trace();
}

}  // namespace cmpshim::rewrite
