// Runs a kernel's blocks on the CPU, one after another, each thread as a fiber. A thread runs until it has to wait, so
// a missing barrier shows as a wrong result.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

namespace cmpshim::emulator {

inline constexpr std::size_t kSharedLimit = std::size_t{64} * 1024;  // of sm_75

/// If set, it is asked before each of this thread's launches, and can make that fail.
inline thread_local std::function<bool(const void* kernel)> refuses;

/// If set, it is told of every read-only load in this thread's launches.
inline thread_local std::function<void(const void* from, std::size_t bytes)> sees_loads;
void note_load(const void* from, std::size_t bytes);

/// Of this thread.
inline thread_local int launches_without_a_stream = 0;

void run_grid(std::int64_t blocks, int threads, const std::function<void()>& kernel);

/// How many grids have run.
std::int64_t grids();

int thread();
unsigned block();

/// Waits for the other threads of the block, or of the warp, and returns the value that each of them brought.
std::span<const std::uint32_t> meet_block(std::uint32_t value);
std::span<const std::uint32_t> meet_warp(std::uint32_t value);

/// Exactly `bytes` on the heap, where AddressSanitizer guards them, and all NaN at first.
void* shared_bytes(std::size_t bytes);

}  // namespace cmpshim::emulator
