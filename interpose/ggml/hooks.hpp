#pragma once

#include "interpose/loaded_object.hpp"

namespace cmpshim::ggml {

/// For `CoreEntries::hook_ggml`. It takes the first object that holds ggml's CUDA back end, and keeps it loaded.
void hook(const LoadedObject& object, void* handle) noexcept;

}  // namespace cmpshim::ggml
