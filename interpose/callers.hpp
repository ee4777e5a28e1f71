// Tells a vendor library's own calls from the application's.
#pragma once

#include <cstdint>

namespace cmpshim {

enum class Caller : std::uint8_t {
  application,
  cublas,    ///< a routine that we do not intercept, such as a triangular solve
  cusolver,  ///< a factorisation, which needs exact arithmetic
};

/// By the library that holds `return_address`. It is remembered, and takes no lock after the first time.
Caller classify_caller(const void* return_address);

}  // namespace cmpshim
