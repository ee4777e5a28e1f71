#include "rewrite/flow.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace cmpshim::rewrite {
namespace {

constexpr int kHasNoDepth = 86;  // of a call: NOINC. On sm_90, of WARPSYNC: COLLECTIVE
constexpr int kIsAbsolute = 85;  // of a return

/// A distance counts words of 4 bytes. On sm_90 its lowest bits have moved to where others have their destination.
struct DistanceFields {
  Field low, high;

  DistanceFields(const Instruction& instruction, int architecture)
      : low{16, architecture >= 90 && instruction.opcode() != Opcode::bssy ? 8 : 0},
        high{34, instruction.opcode() == Opcode::bssy ? 30 : 48} {}
};

std::int64_t distance_of(const Instruction& instruction, int architecture) {
  const DistanceFields fields(instruction, architecture);
  const int unused = 64 - fields.high.bits;
  const std::int64_t high = static_cast<std::int64_t>(instruction[fields.high] << unused) >> unused;
  return 4 * (high * (1 << fields.low.bits) + static_cast<std::int64_t>(instruction[fields.low]));
}

void require_flow(bool holds, const char* cause) { require(holds, Skip::control_flow, cause); }

/// Where an instruction can send control, other than to the next.
struct Transfer {
  Place from;
  std::vector<Place> targets;
  bool goes_on = false;
  bool is_call = false;
};

class FlowTracer {
 public:
  explicit FlowTracer(const Kernel& kernel) : kernel_(kernel) {
    flow_.is_fixed.resize(kernel.size());
    for (const Place place : kernel.relocated) {
      require_flow(place < kernel.size(), "a relocation past the end");
      flow_.is_fixed[place] = true;
    }
  }

  Flow trace() && {
    for (Place at = 0; at < kernel_.size(); ++at) read_instruction(at);
    make_blocks();
    flow_.successors.resize(flow_.blocks.size());
    subroutine_at(0);
    for (std::size_t index = 0; index < flow_.subroutines.size(); ++index) walk(index);
    for (const Subroutine& subroutine : flow_.subroutines) connect_returns(subroutine);
    return std::move(flow_);
  }

 private:
  Place note_target(Place at) {
    const std::int64_t offset =
        (at + std::int64_t{1}) * kInstructionSize + distance_of(kernel_.code[at], kernel_.architecture);
    require_flow(offset >= 0 && offset % kInstructionSize == 0 && offset / kInstructionSize < kernel_.size() &&
                     !flow_.is_fixed[at],
                 "a branch out of the kernel");
    return flow_.relative.emplace_back(at, static_cast<Place>(offset / kInstructionSize)).second;
  }

  void read_instruction(Place at) {
    const Instruction& i = kernel_.code[at];
    const auto may_go_on = [&] { return i.is_guarded() || i[kCondition] != kAlways; };
    switch (i.opcode()) {
      case Opcode::bra:
        transfers_.push_back({at, {note_target(at)}, may_go_on() || i[kUsesUniform] != 0 || i[{32, 2}] != 0});
        break;
      case Opcode::call: {
        require_flow(i[kForm] == 4, "a call through a pointer");
        const Place target = note_target(at);
        // The compiler also leaves long loops by a call that never returns.
        const bool is_call = !i.bit(kHasNoDepth) || std::ranges::count(kernel_.functions, target) > 0;
        transfers_.push_back({at, {target}, may_go_on(), is_call});
        break;
      }
      case Opcode::brx:
      case Opcode::brx_uniform: {
        const auto table = std::ranges::find(kernel_.jump_tables, at, &JumpTable::branch);
        require_flow(table != kernel_.jump_tables.end() && note_target(at) == 0, "a branch without a table");
        transfers_.push_back({at, table->targets, may_go_on()});
        break;
      }
      case Opcode::ret:
        if (!i.bit(kIsAbsolute)) require_flow(note_target(at) == 0, "a return to another kernel");
        [[fallthrough]];
      case Opcode::exit:
        transfers_.push_back({at, {}, may_go_on()});
        break;
      case Opcode::trap:
        transfers_.push_back({at, {}, i.is_guarded() || i[{84, 3}] != 3});
        break;
      case Opcode::warpsync:
        if (kernel_.architecture >= 90 && i.bit(kHasNoDepth)) transfers_.push_back({at, {note_target(at)}, true});
        break;
      case Opcode::bssy:
        note_target(at);  // where threads will meet; they get there by other instructions
        break;
      case Opcode::lepc:
        fix_up_to_call(at);
        break;
      case Opcode::call_absolute:
        require_flow(flow_.is_fixed[at], "a call whose return address was not found");
        break;
      default:
        break;
    }
  }

  /// The return address is computed from LEPC's own, and a distance that must hold.
  void fix_up_to_call(Place lepc) {
    constexpr Place kFarthest = 64;
    for (Place at = lepc; at < std::min(lepc + kFarthest, kernel_.size()); ++at) {
      const Opcode opcode = kernel_.code[at].opcode();
      if (opcode != Opcode::call) flow_.is_fixed[at] = true;
      if (opcode != Opcode::call && opcode != Opcode::call_absolute) continue;
      const bool holds_distance = kernel_.code[lepc][kForm] == 4;
      require_flow(!holds_distance || kernel_.code[lepc][{24, 32}] == (at - lepc) * kInstructionSize,
                   "an address that is not a call's");
      linked_by_lepc_.insert(at);
      return;
    }
    require_flow(false, "an address that is not a call's");
  }

  void make_blocks() {
    std::vector<bool> begins(kernel_.size() + 1);
    begins.front() = begins.back() = true;
    for (const auto& [from, target] : flow_.relative) begins[target] = true;
    for (const Transfer& transfer : transfers_) {
      begins[transfer.from + 1] = true;
      for (const Place target : transfer.targets) {
        require_flow(target < kernel_.size(), "a branch out of the kernel");
        begins[target] = true;
      }
    }
    block_at_.resize(kernel_.size());
    for (Place at = 0; at < kernel_.size(); ++at) {
      if (begins[at]) flow_.blocks.push_back({at, at, {}});
      flow_.blocks.back().end = at + 1;
      block_at_[at] = flow_.blocks.size() - 1;
    }
    endings_.resize(flow_.blocks.size());
    for (const Transfer& transfer : transfers_) endings_[block_at_[transfer.from]] = &transfer;
  }

  std::size_t subroutine_at(std::size_t entry) {
    const auto found = std::ranges::find(flow_.subroutines, entry, &Subroutine::entry);
    if (found != flow_.subroutines.end()) return found - flow_.subroutines.begin();
    flow_.subroutines.push_back({entry, {}, {}});
    return flow_.subroutines.size() - 1;
  }

  void connect(std::size_t index) {
    Block& block = flow_.blocks[index];
    std::vector<std::size_t>& successors = flow_.successors[index];
    const Transfer* ending = endings_[index];
    const bool is_call = ending != nullptr && ending->is_call;
    const bool goes_on = ending == nullptr || ending->goes_on;
    require_flow(!(goes_on || is_call) || index + 1 < flow_.blocks.size(), "code that runs past its end");
    if (ending != nullptr) {
      for (const Place target : ending->targets) successors.push_back(block_at_[target]);
    }
    if (goes_on) successors.push_back(index + 1);
    block.next = is_call ? std::vector{index + 1} : successors;
    if (!is_call) return;
    block.callee = subroutine_at(successors.front());
    flow_.subroutines[*block.callee].callers.push_back(index);
  }

  /// Finds a subroutine's blocks. None belongs to two.
  void walk(std::size_t subroutine) {
    owners_.resize(flow_.blocks.size());
    std::vector<std::size_t> postorder;
    std::vector<std::pair<std::size_t, std::size_t>> path;  // a block, and how many of its successors are done
    const auto visit = [&](std::size_t block) {
      if (owners_[block]) return require_flow(owners_[block] == subroutine, "code that two subroutines share");
      owners_[block] = subroutine;
      connect(block);
      path.emplace_back(block, 0);
    };
    visit(flow_.subroutines[subroutine].entry);
    while (!path.empty()) {
      auto& [block, done] = path.back();
      if (done < flow_.blocks[block].next.size()) {
        visit(flow_.blocks[block].next[done++]);
      } else {
        postorder.push_back(block);
        path.pop_back();
      }
    }
    flow_.subroutines[subroutine].blocks.assign(postorder.rbegin(), postorder.rend());
  }

  void connect_returns(const Subroutine& subroutine) {
    bool is_relative = false;
    for (const std::size_t block : subroutine.blocks) {
      const Instruction& last = kernel_.code[flow_.blocks[block].end - 1];
      if (last.opcode() != Opcode::ret) continue;
      require_flow(!subroutine.callers.empty(), "a return without a call");
      is_relative = is_relative || !last.bit(kIsAbsolute);
      for (const std::size_t caller : subroutine.callers) {
        const Place call = flow_.blocks[caller].end - 1;
        require_flow(last.bit(kIsAbsolute) == linked_by_lepc_.contains(call), "a return to an unknown place");
        require_flow(!last.bit(kIsAbsolute) || (kernel_.code[call - 1].opcode() == Opcode::lepc &&
                                                distance_of(last, kernel_.architecture) == 2 * kInstructionSize),
                     "a return to an unknown place");
        flow_.successors[block].push_back(caller + 1);
      }
    }
    if (is_relative) find_return_addresses(subroutine);
  }

  /// Before each call, a MOV puts the offset to return to in one register, which is the same for all calls.
  void find_return_addresses(const Subroutine& subroutine) {
    if (moves_.empty()) {
      for (Place at = 0; at < kernel_.size(); ++at) {
        if (kernel_.code[at].opcode() == Opcode::mov && kernel_.code[at].wide().kind == Operand::Kind::number)
          moves_.emplace(kernel_.code[at][kWide], at);
      }
    }
    std::map<Register, std::map<Place, std::vector<Place>>> by_register;  // then by the place returned to
    for (const std::size_t caller : subroutine.callers) {
      const Place after = flow_.blocks[caller].end;
      for (auto [move, end] = moves_.equal_range(std::uint64_t{after} * kInstructionSize); move != end; ++move)
        by_register[kernel_.code[move->second].destination()][after].push_back(move->second);
    }
    std::erase_if(by_register, [&](const auto& entry) { return entry.second.size() < subroutine.callers.size(); });
    require_flow(by_register.size() == 1, "a call whose return address was not found");
    for (const auto& [after, moves] : by_register.begin()->second) {
      require_flow(moves.size() == 1, "a call whose return address was not found");
      flow_.return_addresses.emplace_back(moves.front(), after);
    }
  }

  const Kernel& kernel_;
  Flow flow_;
  std::vector<Transfer> transfers_;
  std::set<Place> linked_by_lepc_;
  std::vector<std::size_t> block_at_;
  std::vector<const Transfer*> endings_;
  std::vector<std::optional<std::size_t>> owners_;
  std::multimap<std::uint64_t, Place> moves_;  ///< of a number into a register, by that number
};

}  // namespace

Flow trace_flow(const Kernel& kernel) { return FlowTracer(kernel).trace(); }

void set_distance(Instruction& instruction, int architecture, std::int64_t bytes) {
  const DistanceFields fields(instruction, architecture);
  instruction.set(fields.low, bytes / 4).set(fields.high, bytes / 4 >> fields.low.bits);
}

}  // namespace cmpshim::rewrite
