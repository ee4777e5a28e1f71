// Which registers new instructions may use.
#pragma once

#include "rewrite/flow.hpp"

namespace cmpshim::rewrite {

class RegisterUse {
 public:
  RegisterUse(const Kernel& kernel, const Flow& flow);

  /// Those whose values are read later.
  [[nodiscard]] const RegisterSet& live_before(std::size_t block) const { return live_[block]; }

  /// For each instruction of a block, the kernel's own registers that may be overwritten once it has read its sources:
  /// their values are not needed, and no earlier instruction can still be reading or writing them.
  [[nodiscard]] std::vector<RegisterSet> free_in(std::size_t block) const;

  /// Those that the kernel does not have yet, but can have with every launch still fitting. At first they cost no
  /// warps.
  [[nodiscard]] const RegisterSet& spare() const { return spare_; }

  /// Adds eight spare ones at the cost of some warps, if every launch is still sure to fit. Returns whether it did.
  bool give_up_occupancy();

  /// The count that a kernel needs to have this register.
  static int count_with(Register reg) { return reg + 1 + kReserved; }

 private:
  /// The hardware takes the last two of a kernel's registers.
  static constexpr int kReserved = 2;

  /// What may still be under way. The code's own waits are not consulted: an instruction that uses a register proves
  /// that it has been waited for.
  struct InFlight {
    RegisterSet writes, reads;
    void note_reads(const Instruction& instruction, const Access& access);
    void note_writes(const Access& access);
  };

  void find_spare(int most_registers);
  void step_back(Place at, RegisterSet& live) const;
  [[nodiscard]] RegisterSet live_after(std::size_t block) const;
  void find_live();
  void find_in_flight();

  const Kernel& kernel_;
  const Flow& flow_;
  std::vector<RegisterSet> live_;
  std::vector<InFlight> in_flight_;  ///< at the start of each block
  RegisterSet own_, spare_;
};

}  // namespace cmpshim::rewrite
