// Hooks dlsym, for programs that take the vendors' functions from the libraries' handles.
//
// glibc finds the caller's scope, and the place of its RTLD_NEXT, from the return address. So every look-up that is not
// ours must reach it by a jump, and only assembly can promise one. Other processors than x86-64 have no hook.
//
// The symbol has no version. So it takes the place of any, yet another hook that asks dlvsym for glibc's never gets
// ours.
#include <dlfcn.h>

#include <atomic>

#include "interpose/preload/preload.hpp"

namespace cmpshim::preload {

#ifdef __x86_64__

namespace {

using Dlsym = void* (*)(void* handle, const char* name);

/// Every glibc for this processor has that version.
Dlsym glibcs_dlsym() {
  static std::atomic<Dlsym> found;
  if (found.load(std::memory_order_relaxed) == nullptr)
    found = reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5"));
  return found.load(std::memory_order_relaxed);
}

}  // namespace

void* look_up(void* handle, const char* name) { return glibcs_dlsym()(handle, name); }

/// Comes back in two registers.
struct Answer {
  void* entry;
  void* next;  ///< where to jump if there is no entry: another preload's hook, or glibc
};

extern "C" [[gnu::used]] Answer cmpshim_answer_look_up(void* handle, const char* name, const void* caller) {
  static std::atomic<void*> next;
  if (next.load(std::memory_order_relaxed) == nullptr) next = look_up(RTLD_NEXT, "dlsym");
  // Another hook may have handles of its own, which glibc must not see.
  if (handle != RTLD_NEXT && handle != RTLD_DEFAULT && next == reinterpret_cast<void*>(glibcs_dlsym()))
    redirect_imports(handle);
  return {entry_for_look_up(handle, name, caller), next.load(std::memory_order_relaxed)};
}

__asm__(R"(
  .pushsection .text
  .globl dlsym
  .type dlsym, @function
dlsym:
  .cfi_startproc
  endbr64
  mov (%rsp), %rdx
  sub $24, %rsp
  .cfi_adjust_cfa_offset 24
  mov %rdi, (%rsp)
  mov %rsi, 8(%rsp)
  call cmpshim_answer_look_up
  mov (%rsp), %rdi
  mov 8(%rsp), %rsi
  add $24, %rsp
  .cfi_adjust_cfa_offset -24
  test %rax, %rax
  jz 1f
  ret
1:
  jmp *%rdx
  .cfi_endproc
  .popsection
)");

#else

void* look_up(void* handle, const char* name) { return dlsym(handle, name); }

#endif

}  // namespace cmpshim::preload
