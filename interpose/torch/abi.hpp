// What the Python package and the core library know of each other. It is private: both come from one build.
//
// The package packs a call into 8-byte fields: its kind, and then the members that its struct's CMPSHIM_PACKED names.
// It has checked the call against PyTorch's rules, and no size is 0.
#pragma once

#include "shim/call/call.hpp"

namespace cmpshim::torch {

/// Raise it with any change to this file's structs or to the functions of exports.cpp.
inline constexpr int kRevision = 5;

using Number = std::int64_t;

/// The revision, each call's layout and every enumerator, as JSON. The build writes it into the package as abi.json.
/// The package packs by that, and refuses a core whose own differs.
const std::string& abi_description();

/// Those that have a layout.
std::vector<Op> packed_ops();

Op op_of(const void* packed);

/// Nothing if a size is beyond what a Call can hold.
std::optional<Call> unpack(const void* packed, Stream stream);

/// How the core calls back, with the `context` of the call that it is working on. A signal's handler can raise before a
/// Python function has begun, and ctypes then returns garbage. So each stores its result, as the last thing that it
/// does.
struct Host {
  /// Runs PyTorch's kernel once without changing any tensor of the call. Gives 0 if that worked, -1 for lack of memory,
  /// else 1.
  void (*trial)(void* context, Number* result);
  /// Gives memory from PyTorch's allocator, until the call returns or the next loan. 0 if there is none.
  void (*allocate)(void* context, std::size_t bytes, Number* result);
};

/// With `cannot_gain`, every call of this operation on this device is left to PyTorch.
enum class Status : std::uint8_t { ran, left_to_torch, cannot_gain };

struct RunResult {
  Status status = Status::left_to_torch;
  double gain = 0;  ///< the seconds that our kernel saved, less the host's time for it
};

enum class Demand : std::uint8_t { none, while_it_pays, always };

}  // namespace cmpshim::torch

template <>
inline constexpr auto cmpshim::kNames<cmpshim::torch::Status> = names("ran", "left_to_torch", "cannot_gain");
template <>
inline constexpr auto cmpshim::kNames<cmpshim::torch::Demand> = names("none", "while_it_pays", "always");
