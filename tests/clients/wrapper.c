/* Another preload. It wraps puts through RTLD_NEXT, and with HOOKS_DLSYM it also says which cuBLAS names are looked up. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#ifdef HOOKS_DLSYM
void* dlsym(void* handle, const char* name) {
  if (strstr(name, "cudnn") != NULL) printf("saw %s\n", name);
  return ((void* (*)(void*, const char*))dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5"))(handle, name);
}
#else
int puts(const char* text) {
  fputs(NAME " ", stdout);
  return ((int (*)(const char*))dlsym(RTLD_NEXT, "puts"))(text);
}
#endif
