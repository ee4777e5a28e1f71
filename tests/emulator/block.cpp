#include "tests/emulator/block.hpp"

#include <ucontext.h>

#include <array>
#include <deque>
#include <mutex>
#include <stdexcept>
#include <vector>

namespace cmpshim::emulator {
namespace {

constexpr std::size_t kStackBytes = std::size_t{64} * 1024;

/// Two sets of values take turns, because a fast thread reaches the next meeting before a slow one has read the last.
struct Meeting {
  explicit Meeting(int members) : values{std::vector<std::uint32_t>(members), std::vector<std::uint32_t>(members)} {}
  std::array<std::vector<std::uint32_t>, 2> values;
  std::size_t arrived = 0;
  std::size_t round = 0;
};

/// swapcontext makes a system call and has AddressSanitizer wipe the whole stack's shadow. These jumps do neither,
/// which is sound because stacks are not instrumented. Without `noipa`, a caller would trust registers to survive them.
using Place = std::array<void*, 5>;

[[gnu::noipa]] void jump(Place& to) { __builtin_longjmp(to.data(), 1); }

[[gnu::noipa]] void switch_places(Place& from, Place& to) {
  if (__builtin_setjmp(from.data()) == 0) jump(to);
}

/// It runs its thread of one block after another.
struct Fiber {
  Place place{};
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
};

std::deque<Fiber> fibers;
Block* current = nullptr;
std::int64_t grids_run = 0;
std::mutex one_grid_at_a_time;

Place scheduler;

void leave_fiber() { switch_places(fibers[current->running].place, scheduler); }

void fiber_main() {
  switch_places(fibers.back().place, scheduler);
  while (true) {
    current->kernel();
    fibers[current->running].done = true;
    leave_fiber();
  }
}

[[gnu::noipa]] void add_fiber() {
  ucontext_t start{};
  getcontext(&start);
  start.uc_stack = {fibers.emplace_back().stack.data(), 0, kStackBytes};
  makecontext(&start, fiber_main, 0);
  if (__builtin_setjmp(scheduler.data()) == 0) setcontext(&start);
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

void run_block(int threads) {
  for (int t = 0; t < threads; ++t) {
    fibers[t].waits_at = nullptr;
    fibers[t].done = false;
  }
  for (int left = threads; left > 0;) {
    bool moved = false;
    for (current->running = 0; current->running < threads; ++current->running) {
      Fiber& fiber = fibers[current->running];
      if (fiber.done || (fiber.waits_at != nullptr && fiber.waits_at->round == fiber.waits_in_round)) continue;
      switch_places(scheduler, fiber.place);
      moved = true;
      left -= fiber.done ? 1 : 0;
    }
    if (!moved) {
      fibers.clear();
      throw std::logic_error("some threads wait at a barrier that the others never reach");
    }
  }
  if (current->shared.size() > kSharedLimit) throw std::logic_error("more shared memory than sm_75 has");
}

}  // namespace

void run_grid(std::int64_t blocks, int threads, const std::function<void()>& kernel) {
  const std::lock_guard lock(one_grid_at_a_time);
  ++grids_run;
  while (std::ssize(fibers) < threads) add_fiber();
  for (unsigned index = 0; index < blocks; ++index) {
    Block block{kernel, index, Meeting(threads), std::vector<Meeting>((threads + 31) / 32, Meeting(32))};
    current = &block;
    run_block(threads);
    current = nullptr;
  }
}

void note_load(const void* from, std::size_t bytes) {
  if (sees_loads) sees_loads(from, bytes);
}

std::int64_t grids() { return grids_run; }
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
