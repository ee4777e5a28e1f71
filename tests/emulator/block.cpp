#include "tests/emulator/block.hpp"

#include <sanitizer/common_interface_defs.h>
#include <ucontext.h>

#include <array>
#include <deque>
#include <stdexcept>
#include <vector>

namespace cmpshim::emulator {
namespace {

constexpr std::size_t kStackBytes = std::size_t{64} * 1024;
constexpr std::size_t kSharedLimit = std::size_t{64} * 1024;  // of sm_75

/// Two sets of values take turns, because a fast thread reaches the next meeting before a slow one has read the last.
struct Meeting {
  explicit Meeting(int members) : values{std::vector<std::uint32_t>(members), std::vector<std::uint32_t>(members)} {}
  std::array<std::vector<std::uint32_t>, 2> values;
  std::size_t arrived = 0;
  std::size_t round = 0;
};

struct Fiber {
  ucontext_t context{};
  std::vector<char> stack = std::vector<char>(kStackBytes);
  const Meeting* waits_at = nullptr;
  std::size_t waits_in_round = 0;
  bool done = false;
};

struct Block {
  const std::function<void()>& kernel;
  unsigned index;
  Meeting all;
  std::vector<Meeting> warps;
  std::vector<unsigned char> shared{};
  int running = 0;
  ucontext_t scheduler{};
  const void* scheduler_stack = nullptr;
  std::size_t scheduler_stack_bytes = 0;
};

std::deque<Fiber> fibers;
Block* current = nullptr;

void arrive_in_fiber(void* saved) {
  __sanitizer_finish_switch_fiber(saved, &current->scheduler_stack, &current->scheduler_stack_bytes);
}

void leave_fiber() {
  Fiber& fiber = fibers[current->running];
  void* saved = nullptr;
  __sanitizer_start_switch_fiber(fiber.done ? nullptr : &saved, current->scheduler_stack,
                                 current->scheduler_stack_bytes);
  swapcontext(&fiber.context, &current->scheduler);
  arrive_in_fiber(saved);
}

void fiber_main() {
  arrive_in_fiber(nullptr);
  current->kernel();
  fibers[current->running].done = true;
  leave_fiber();
}

void enter_fiber(Fiber& fiber) {
  void* saved = nullptr;
  __sanitizer_start_switch_fiber(&saved, fiber.stack.data(), kStackBytes);
  swapcontext(&current->scheduler, &fiber.context);
  __sanitizer_finish_switch_fiber(saved, nullptr, nullptr);
}

std::span<const std::uint32_t> meet(Meeting& meeting, int seat, std::uint32_t value) {
  const std::size_t round = meeting.round;
  auto& values = meeting.values[round % 2];
  values[seat] = value;
  if (++meeting.arrived == values.size()) {
    meeting.arrived = 0;
    ++meeting.round;
  } else {
    fibers[current->running].waits_at = &meeting;
    fibers[current->running].waits_in_round = round;
    leave_fiber();
  }
  return values;
}

void reset(Fiber& fiber) {
  fiber.waits_at = nullptr;
  fiber.done = false;
  getcontext(&fiber.context);
  fiber.context.uc_stack = {fiber.stack.data(), 0, kStackBytes};
  makecontext(&fiber.context, fiber_main, 0);
}

void run_block(int threads) {
  for (int t = 0; t < threads; ++t) reset(fibers[t]);
  for (int left = threads; left > 0;) {
    bool moved = false;
    for (current->running = 0; current->running < threads; ++current->running) {
      Fiber& fiber = fibers[current->running];
      if (fiber.done || (fiber.waits_at != nullptr && fiber.waits_at->round == fiber.waits_in_round)) continue;
      enter_fiber(fiber);
      moved = true;
      left -= fiber.done ? 1 : 0;
    }
    if (!moved) throw std::logic_error("some threads wait at a barrier that the others never reach");
    if (current->shared.size() > kSharedLimit) throw std::logic_error("more shared memory than sm_75 has");
  }
}

}  // namespace

void run_grid(std::int64_t blocks, int threads, const std::function<void()>& kernel) {
  if (std::ssize(fibers) < threads) fibers.resize(threads);
  for (unsigned index = 0; index < blocks; ++index) {
    Block block{kernel, index, Meeting(threads), std::vector<Meeting>(threads / 32, Meeting(32))};
    current = &block;
    run_block(threads);
    current = nullptr;
  }
}

int thread() { return current->running; }
unsigned block() { return current->index; }

std::span<const std::uint32_t> meet_block(std::uint32_t value) { return meet(current->all, thread(), value); }
std::span<const std::uint32_t> meet_warp(std::uint32_t value) {
  return meet(current->warps[thread() / 32], thread() % 32, value);
}

void* shared_bytes(std::size_t bytes) {
  if (current->shared.empty()) current->shared.assign(bytes, 0xff);
  return current->shared.data();
}

}  // namespace cmpshim::emulator
