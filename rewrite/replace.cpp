// The hardware does not check that a short instruction's result is ready: the code says how many cycles to stall after
// each. Those stalls stay right here because no two old instructions come closer together. What replaces one begins no
// earlier than it did, and ends with an instruction of the same pipe, which stalls as it did.
#include "rewrite/replace.hpp"

#include <algorithm>
#include <bit>
#include <span>

#include "rewrite/encode.hpp"

namespace cmpshim::rewrite {
namespace {

constexpr int kLatency = 4;             // from FMUL, FADD, IMAD or IDP to another of them
constexpr int kLatencyAcrossPipes = 5;  // between those and PRMT
constexpr int kLongestPlainStall = 11;

RegisterSet set_of(const Operand& operand) {
  return operand.is_register() ? RegisterSet().set(operand.bits) : RegisterSet();
}

class Replacer {
 public:
  Replacer(const Kernel& kernel, const Flow& flow, const RegisterUse& registers, const Splits& splits,
           Replacements::Dp4a dp4a)
      : kernel_(kernel),
        flow_(flow),
        registers_(registers),
        splits_(splits),
        dp4a_(dp4a),
        interval_(kernel.architecture <= 80 ? 2 : 1),
        code_(result_.layout.code),
        was_replaced_(kernel.size()) {
    result_.registers = kernel.registers;
    result_.layout.places.reserve(kernel.size() + 1);
    code_.reserve(2 * std::size_t{kernel.size()});
  }

  Replaced run() && {
    for (block_ = 0; block_ < flow_.blocks.size(); ++block_) {
      free_.clear();
      for (Place at = flow_.blocks[block_].begin; at < flow_.blocks[block_].end;) {
        const Place count = replace_from(at);
        std::fill_n(was_replaced_.begin() + at, count, true);
        if (count == 0) keep(at);
        at += std::max(count, 1U);
      }
    }
    forget_cached_operands();
    return std::move(result_);
  }

 private:
  /// Returns how many instructions it has replaced.
  Place replace_from(Place at) {
    if (can_split(at)) return splits_[at] == kWhole ? split_run(at) : split_in_pieces(at);
    const Instruction& i = kernel_.code[at];
    if (!i.is_dp4a() || dp4a_ == Replacements::Dp4a::kept || !is_plain(at) || i.c().kind != Operand::Kind::reg)
      return 0;
    const bool has_modifier = i.bit(72) || i.bit(75) || i.bit(77) || i.b().negated || i.b().absolute;
    const bool is_done = !has_modifier && (dp4a_ == Replacements::Dp4a::by_dp2a ? use_dp2a(at) : use_imad(at));
    result_.counts.dp4a += is_done ? 1 : 0;
    return is_done ? 1 : 0;
  }

  void keep(Place at) {
    const Instruction& i = kernel_.code[at];
    result_.counts.ffma_kept += i.opcode() == Opcode::ffma && !splits_.empty() ? 1 : 0;
    result_.counts.dp4a_kept += i.is_dp4a() && dp4a_ != Replacements::Dp4a::kept ? 1 : 0;
    begin_next();
    code_.push_back(i);
  }

  void begin_next() { result_.layout.places.push_back(static_cast<Place>(code_.size())); }

  /// With no barrier of its own, no unusual stall, and no constant whose bank is in a register.
  [[nodiscard]] bool is_plain(Place at) const {
    const Instruction& i = kernel_.code[at];
    return kernel_.accesses[at].is_prompt && !flow_.is_fixed[at] && i[kStall] > 0 && i[kForm] > 0 &&
           (i[kKeepsWarp] != 0 || i[kReuse] == 0) &&
           (i[kUsesUniform] != 0) == (i.wide().kind == Operand::Kind::uniform);
  }

  [[nodiscard]] bool can_split(Place at) const { return !splits_.empty() && splits_[at] != kKept && is_plain(at); }

  /// What the replacement of an instruction may overwrite, once it has read the sources. That includes its destination.
  RegisterSet usable_at(Place at) {
    if (free_.empty()) free_ = registers_.free_in(block_);
    return free_[at - flow_.blocks[block_].begin] | set_of(Operand::of(kernel_.code[at].destination()));
  }

  /// Two operands are read at once only from different banks, which are the even and the odd registers.
  static std::optional<Register> pick(const RegisterSet& from, const Operand& partner = {}) {
    std::optional<Register> found;
    for (std::size_t reg = from._Find_first(); reg < kZero; reg = from._Find_next(reg)) {
      if (!partner.is_register() || (reg ^ partner.bits) % 2 != 0) return static_cast<Register>(reg);
      if (!found) found = static_cast<Register>(reg);
    }
    return found;
  }

  /// One of `usable`, or failing that a spare one, but none of `taken`, to which it is added.
  std::optional<Register> take(const RegisterSet& usable, RegisterSet& taken, const Operand& partner = {}) {
    std::optional<Register> reg = pick(usable & ~taken, partner);
    if (!reg) reg = pick(registers_.spare() & ~taken);
    if (!reg) return std::nullopt;
    if (registers_.spare()[*reg]) result_.registers = std::max(result_.registers, RegisterUse::count_with(*reg));
    taken.set(*reg);
    return reg;
  }

  static Instruction& stall(Instruction& i, int cycles) {
    return i.set(kStall, cycles).set(kKeepsWarp, cycles <= 2 ? 1 : 0);
  }

  Instruction& emit(const Instruction& old, Instruction i, int cycles) {
    return code_.emplace_back(stall(i, cycles).set(kGuard, old[kGuard]));
  }

  Instruction& emit_last(const Instruction& old, Instruction i) {
    return emit(old, i, static_cast<int>(old[kStall])).set(kKeepsWarp, old[kKeepsWarp]);
  }

  /// Neighbouring FFMAs become all their FMULs and then all their FADDs, so that each hides the others' latency.
  Place split_run(Place first) {
    std::array<Register, kLatency> products{};
    RegisterSet taken, written;
    Place count = 0;
    for (Place at = first; at < flow_.blocks[block_].end && count < products.size() && can_split(at); ++at) {
      const Instruction& ffma = kernel_.code[at];
      if (splits_[at] != kWhole || ((set_of(ffma.a()) | set_of(ffma.b())) & written).any()) break;
      taken |= set_of(ffma.c());
      const RegisterSet usable = usable_at(at);
      if (count > 0 && (usable & ~taken).none()) break;
      const std::optional<Register> product = take(usable, taken, ffma.c());
      if (!product) break;
      products[count++] = *product;
      written |= set_of(Operand::of(ffma.destination()));
      taken |= written;
    }

    const std::span<const Instruction> run(&kernel_.code[first], count);
    int elapsed = 0;
    for (Place k = 0; k < count; ++k) {
      const bool is_last = k + 1 == count;
      begin_next();
      const Instruction fmul = fmul_of(run[k], products[k]).set(kWait, run[k][kWait]);
      Instruction& emitted =
          is_last ? emit(run[k], fmul, std::max(interval_, kLatency - elapsed)) : emit_last(run[k], fmul);
      elapsed += static_cast<int>(run[k][kStall]);
      if (!is_last && emitted[kKeepsWarp] != 0) emitted.set(kReuse, shared_factors(run[k], run[k + 1], products[k]));
    }
    for (Place k = 0; k < count; ++k) emit_last(run[k], fadd_of(run[k], products[k]));
    result_.counts.ffma += count;
    return count;
  }

  /// The pieces have their number's sign, so zeros and infinities come out as they did.
  Place split_in_pieces(Place at) {
    const Instruction& ffma = kernel_.code[at];
    const RegisterSet usable = usable_at(at);
    RegisterSet taken = set_of(ffma.a());
    const std::optional<Register> product = take(usable & ~set_of(ffma.c()), taken), sum = take(usable, taken);
    if (!product || !sum) return 0;
    begin_next();
    Instruction step = ffma;
    auto rest = std::bit_cast<float>(ffma.b().bits);
    for (int count = 0;; ++count) {
      const int bits = splits_[at] == kPowersOfTwo && count == kMostPowersOfTwo ? kWhole : splits_[at];
      const std::uint32_t piece = std::bit_cast<std::uint32_t>(rest) & ~0U << (kWhole - bits);
      rest -= std::bit_cast<float>(piece);
      emit(ffma, fmul_of(step.set(kWide, piece), *product).set(kWait, step[kWait]), kLatency);
      if (rest == 0) break;
      emit(ffma, fadd_of(step, *product).set(kDestination, *sum), 2);
      step.set(kWait, 0).set(kC, *sum).set(kSignOfC, 0);
    }
    emit_last(ffma, fadd_of(step, *product));
    ++result_.counts.ffma;
    return 1;
  }

  /// The flags that keep a factor at hand for the next FMUL.
  static std::uint64_t shared_factors(const Instruction& ffma, const Instruction& next, Register product) {
    const auto is_shared = [&](const Operand& mine, const Operand& theirs) {
      return mine.is_register() && theirs.is_register() && mine.bits == theirs.bits && mine.bits != product;
    };
    if (ffma.is_guarded() || next.is_guarded() || next[kWait] != 0) return 0;
    return (is_shared(ffma.a(), next.a()) ? 1 : 0) + (is_shared(ffma.b(), next.b()) ? 2 : 0);
  }

  /// PRMT needs its source a cycle earlier than the DP4A did. It also takes over what that waited for.
  void begin_with_prmt(Place at, Instruction first, int cycles) {
    begin_next();
    const std::uint64_t before = at == flow_.blocks[block_].begin ? 0 : code_.back()[kStall];
    if (before > 0 && before < kLongestPlainStall && kernel_.accesses[at - 1].is_prompt) {
      code_.back().set(kStall, before + 1);
    } else {
      code_.push_back(nop());
    }
    emit(kernel_.code[at], first.set(kWait, kernel_.code[at][kWait]), cycles);
  }

  bool use_dp2a(Place at) {
    const Instruction& dp4a = kernel_.code[at];
    const RegisterSet usable = usable_at(at);
    RegisterSet taken = set_of(dp4a.b()) | set_of(dp4a.c());
    const std::optional<Register> low = take(usable & ~set_of(dp4a.a()), taken), high = take(usable, taken);
    if (!low) return false;
    if (!high) return use_dp2a_in_turn(at, *low);
    begin_with_prmt(at, widened_pair(dp4a, false, *low), 2);
    emit(dp4a, widened_pair(dp4a, true, *high), kLatencyAcrossPipes - 2);
    emit(dp4a, dp2a_of(dp4a, false, *low, *low, dp4a[kC]), kLatency);
    emit_last(dp4a, dp2a_of(dp4a, true, dp4a.destination(), *high, *low));
    return true;
  }

  /// It waits longer, but keeps the first sum in the addend's register.
  bool use_dp2a_in_turn(Place at, Register pair) {
    const Instruction& dp4a = kernel_.code[at];
    if ((set_of(dp4a.c()) & usable_at(at) & ~set_of(dp4a.a()) & ~set_of(dp4a.b())).none()) return false;
    begin_with_prmt(at, widened_pair(dp4a, false, pair), kLatencyAcrossPipes);
    emit(dp4a, dp2a_of(dp4a, false, dp4a[kC], pair, dp4a[kC]), 2);
    emit(dp4a, widened_pair(dp4a, true, pair), kLatencyAcrossPipes);
    emit_last(dp4a, dp2a_of(dp4a, true, dp4a.destination(), pair, dp4a[kC]));
    return true;
  }

  bool use_imad(Place at) {
    const Instruction& dp4a = kernel_.code[at];
    const RegisterSet usable = usable_at(at);
    RegisterSet taken = set_of(dp4a.a()) | set_of(dp4a.b()) | set_of(dp4a.c());
    const std::optional<Register> of_a = take(usable, taken), of_b = take(usable, taken);
    if (const RegisterSet addend = set_of(dp4a.c()); (addend & (set_of(dp4a.a()) | set_of(dp4a.b()))).none())
      taken &= ~addend;
    const std::optional<Register> sum = take(usable, taken);
    if (!of_a || !of_b || !sum) return false;
    for (std::uint32_t byte = 0; byte < 4; ++byte) {
      const auto selector = [&](int sign_bit) { return byte + (dp4a.bit(sign_bit) ? 0x1110 * (8 + byte) : 0x4440); };
      const Instruction first = prmt(*of_a, dp4a[kA], selector(kIsASigned));
      if (byte == 0) begin_with_prmt(at, first, 2);
      if (byte > 0) emit(dp4a, first, 2);
      // PRMT has room for its selector or for a constant, but not for both.
      const bool is_in_register = dp4a.b().kind == Operand::Kind::reg;
      if (!is_in_register) emit(dp4a, mov(*of_b, dp4a.b()), kLatencyAcrossPipes);
      emit(dp4a, prmt(*of_b, is_in_register ? dp4a[kB] : *of_b, selector(kIsBSigned)), kLatencyAcrossPipes);
      const Register so_far = byte == 0 ? dp4a[kC] : *sum;
      if (byte < 3) emit(dp4a, imad(*sum, *of_a, *of_b, so_far), 2);
      if (byte == 3) emit_last(dp4a, imad(dp4a.destination(), *of_a, *of_b, so_far));
    }
    return true;
  }

  /// An instruction may have kept an operand at hand for one that is gone. Nothing would then discard that copy.
  void forget_cached_operands() {
    RegisterSet wanted;  // by a replaced instruction, further on
    for (Place at = kernel_.size(); at-- > 0;) {
      const Access& access = kernel_.accesses[at];
      bool is_wanted = false;
      access.for_each_read([&](Register reg) { is_wanted = is_wanted || wanted[reg]; });
      Instruction& kept = code_[result_.layout.places[at]];
      // Where the warp is not kept, these bits mean something else.
      if (is_wanted && !was_replaced_[at] && kept[kKeepsWarp] != 0) kept.set(kReuse, 0);
      if (access.always_writes) access.written.for_each([&](Register reg) { wanted[reg] = false; });
      if (was_replaced_[at]) access.for_each_read([&](Register reg) { wanted[reg] = true; });
    }
  }

  const Kernel& kernel_;
  const Flow& flow_;
  const RegisterUse& registers_;
  const Splits& splits_;
  Replacements::Dp4a dp4a_;
  int interval_;  ///< cycles between two instructions of one pipe
  Replaced result_;
  std::vector<Instruction>& code_;
  std::vector<bool> was_replaced_;
  std::size_t block_ = 0;
  std::vector<RegisterSet> free_;  ///< in that block; found when first needed
};

}  // namespace

Replaced replace(const Kernel& kernel, const Flow& flow, const RegisterUse& registers, const Splits& splits,
                 Replacements::Dp4a dp4a) {
  return Replacer(kernel, flow, registers, splits, dp4a).run();
}

}  // namespace cmpshim::rewrite
