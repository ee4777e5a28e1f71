#include "rewrite/registers.hpp"

#include <algorithm>

namespace cmpshim::rewrite {
namespace {

RegisterSet first_registers(int count) { return ~RegisterSet() >> (256 - std::clamp(count, 0, 255)); }

/// Each quarter of an SM has 512 registers for each lane, and gives them out in eights.
int most_registers_for(int warps_in_a_quarter) { return 512 / warps_in_a_quarter / 8 * 8; }

int most_registers_at_same_occupancy(const Kernel& kernel) {
  const int most_warps = kernel.architecture <= 75 ? 8 : kernel.architecture == 86 ? 12 : 16;
  return most_registers_for(std::min(512 / static_cast<int>(rounded_up(kernel.registers, 8)), most_warps));
}

}  // namespace

RegisterUse::RegisterUse(const Kernel& kernel, const Flow& flow)
    : kernel_(kernel), flow_(flow), live_(flow.blocks.size()), in_flight_(flow.blocks.size()) {
  require(kernel.registers > kReserved, Skip::metadata, "it has no count of registers");
  own_ = first_registers(kernel.registers - kReserved);
  find_spare(most_registers_at_same_occupancy(kernel));
  own_.reset(1);  // the stack pointer, which the driver's handlers may use at any time
  find_live();
  find_in_flight();
}

bool RegisterUse::give_up_occupancy() {
  // Blocks that wait for one another must all be resident, and they use fences.
  const auto is_fence = [](const Instruction& i) { return i.opcode() == Opcode::membar; };
  if (kernel_.most_threads == 0 || kernel_.most_threads > 1024 || std::ranges::any_of(kernel_.code, is_fence))
    return false;
  const int for_one_block = most_registers_for(static_cast<int>(rounded_up(kernel_.most_threads, 128) / 128));
  const std::size_t before = spare_.count();
  find_spare(std::min(most_registers_at_same_occupancy(kernel_) + 8, for_one_block));
  return spare_.count() > before;
}

void RegisterUse::find_spare(int most_registers) {
  const int own = kernel_.registers - kReserved;
  const auto exceeds_count = [&](const Access& a) {
    return a.always_writes && a.written.first + a.written.count > own;
  };
  if (std::ranges::any_of(kernel_.accesses, exceeds_count)) return;
  spare_ = first_registers(std::min(kernel_.most_registers, most_registers) - kReserved) & ~first_registers(own);
}

void RegisterUse::step_back(Place at, RegisterSet& live) const {
  const Access& access = kernel_.accesses[at];
  if (access.always_writes) access.written.for_each([&](Register reg) { live[reg] = false; });
  access.for_each_read([&](Register reg) { live[reg] = true; });
  if (kernel_.code[at].opcode() != Opcode::call_absolute) return;
  // The driver's functions take their arguments and the return address below R22. Others may take any register.
  constexpr int kOfSystemCalls = 22;
  live |= std::ranges::count(kernel_.system_calls, at) > 0 ? first_registers(kOfSystemCalls) : ~RegisterSet();
}

RegisterSet RegisterUse::live_after(std::size_t block) const {
  RegisterSet live;
  for (const std::size_t next : flow_.successors[block]) live |= live_[next];
  return live;
}

void RegisterUse::find_live() {
  // What a block makes of nothing and of everything tells what it makes of any set.
  std::vector<RegisterSet> read(live_.size()), passed(live_.size(), ~RegisterSet());
  for (std::size_t block = 0; block < live_.size(); ++block) {
    for (Place at = flow_.blocks[block].end; at-- > flow_.blocks[block].begin;) {
      step_back(at, read[block]);
      step_back(at, passed[block]);
    }
  }
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    for (std::size_t block = live_.size(); block-- > 0;) {
      const RegisterSet live = read[block] | (passed[block] & live_after(block));
      has_changed = has_changed || live != live_[block];
      live_[block] = live;
    }
  }
}

void RegisterUse::InFlight::note_reads(const Instruction& instruction, const Access& access) {
  if (!access.is_prompt) {
    access.for_each_read([&](Register reg) { reads[reg] = true; });
  } else if (!instruction.is_guarded()) {
    access.for_each_read([&](Register reg) { writes[reg] = false; });
  }
}

void RegisterUse::InFlight::note_writes(const Access& access) {
  access.written.for_each([&](Register reg) {
    writes[reg] = true;
    if (access.always_writes) reads[reg] = false;
  });
}

void RegisterUse::find_in_flight() {
  const std::size_t count = in_flight_.size();
  std::vector<InFlight> begun(count), passed(count, {~RegisterSet(), ~RegisterSet()});
  for (std::size_t block = 0; block < count; ++block) {
    for (Place at = flow_.blocks[block].begin; at < flow_.blocks[block].end; ++at) {
      for (InFlight* state : {&begun[block], &passed[block]}) {
        state->note_reads(kernel_.code[at], kernel_.accesses[at]);
        state->note_writes(kernel_.accesses[at]);
      }
    }
  }
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    for (std::size_t block = 0; block < count; ++block) {
      const RegisterSet writes = begun[block].writes | (passed[block].writes & in_flight_[block].writes);
      const RegisterSet reads = begun[block].reads | (passed[block].reads & in_flight_[block].reads);
      for (const std::size_t next : flow_.successors[block]) {
        InFlight& state = in_flight_[next];
        has_changed = has_changed || (next <= block && ((writes & ~state.writes) | (reads & ~state.reads)).any());
        state.writes |= writes;
        state.reads |= reads;
      }
    }
  }
}

std::vector<RegisterSet> RegisterUse::free_in(std::size_t block) const {
  const Place begin = flow_.blocks[block].begin, end = flow_.blocks[block].end;
  std::vector<RegisterSet> free(end - begin);
  RegisterSet live = live_after(block);
  for (Place at = end; at-- > begin;) {
    free[at - begin] = own_ & ~live;
    step_back(at, live);
  }
  InFlight state = in_flight_[block];
  for (Place at = begin; at < end; ++at) {
    state.note_reads(kernel_.code[at], kernel_.accesses[at]);
    free[at - begin] &= ~(state.writes | state.reads);
    state.note_writes(kernel_.accesses[at]);
  }
  return free;
}

}  // namespace cmpshim::rewrite
