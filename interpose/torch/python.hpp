// What the core asks of the application's Python by its C interface. None of it runs bytecode, so no signal handler can
// raise inside it, and torch.compile sees nothing of it.
#pragma once

namespace cmpshim::torch {

using PythonObject = void*;

/// Functions of torch._C, which the package keeps alive.
struct AllocatorFunctions {
  PythonObject memory_stats, current_stream, allocate, release;
};

/// Lets the kernels that stand in for cuBLAS and cuDNN borrow PyTorch's cached memory. On a full card, that cache holds
/// nearly all that is not in use.
void share_allocator(const AllocatorFunctions& functions);
void stop_sharing_allocator();

/// Makes Python's main thread raise KeyboardInterrupt, as a Ctrl-C does.
void interrupt_python();

}  // namespace cmpshim::torch
