/* Takes cuBLAS's functions from the library's handle, as JAX and CTranslate2 do: look_up LIBRARY */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

typedef int Sgemm(void*, int, int, int, int, int, void*, void*, int, void*, int, void*, void*, int);

int main(int argc, char** argv) {
  void* library = dlopen(argv[argc - 1], RTLD_NOW | RTLD_LOCAL);
  Sgemm* sgemm = dlsym(library, "cublasSgemm_v2");
  const int clean = dlerror() == NULL;
  const int absent = dlsym(library, "cudnnBackendExecute") == NULL && dlerror() != NULL;
  printf("%d %d %d %d\n", sgemm(0, 0, 0, 1, 1, 1, 0, 0, 1, 0, 1, 0, 0, 1), clean, absent,
         dlsym(RTLD_DEFAULT, "cublasSgemm_v2") == NULL);
}
