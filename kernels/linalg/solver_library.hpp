// cuSOLVER's batched eigensolvers, from the application's own copy. tests/emulator holds a host twin.
#pragma once

#include <optional>

#include "shim/dispatch/candidate.hpp"

namespace cmpshim {

enum class EighDriver : std::uint8_t { syev, syevj };

bool has_driver(EighDriver driver);

/// Both work in place on `call.vectors`, and write `call.values` and one of `call.faults` for each matrix.
/// Nothing if the library refuses the call.
std::optional<std::size_t> driver_work_bytes(EighDriver driver, const EighCall& call);

/// Returns a cudaError_t.
int run_driver(EighDriver driver, const EighCall& call, Scratch work);

}  // namespace cmpshim
