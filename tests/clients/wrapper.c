/* Another preload. It wraps puts through RTLD_NEXT, or hooks dlsym, whose original it finds in HOOKS_DLSYM. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#ifdef HOOKS_DLSYM
void* dlsym(void* handle, const char* name) {
  if (strstr(name, "cudnn") != NULL) printf("saw %s\n", name);
  return ((void* (*)(void*, const char*))dlvsym(HOOKS_DLSYM, "dlsym", "GLIBC_2.2.5"))(handle, name);
}
#else
int puts(const char* text) {
  fputs(NAME " ", stdout);
  return ((int (*)(const char*))dlsym(RTLD_NEXT, "puts"))(text);
}
#endif
