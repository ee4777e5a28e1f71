// Which library an address lies in. That tells a vendor library's own calls from the application's.
#pragma once

#include <cstdint>
#include <string_view>

namespace cmpshim {

/// The path of the library or the program, as it was loaded. Empty for other memory.
std::string_view file_holding(const void* address);

/// That of the core library.
std::string_view own_file();

enum class Caller : std::uint8_t {
  application,
  cublas,    ///< a routine that we do not intercept, such as a triangular solve
  cusolver,  ///< a factorisation, which needs exact arithmetic
};

/// By the library that holds `return_address`. It is remembered, and takes no lock after the first time.
Caller classify_caller(const void* return_address);

}  // namespace cmpshim
