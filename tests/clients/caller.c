/* Calls cuBLAS and cuBLASLt without a handle, which needs no GPU. The vendor refuses, with a status of its own. */
#include <stdio.h>

int cublasSgemm_v2(void*, int, int, int, int, int, void*, void*, int, void*, int, void*, void*, int);
int cublasLtMatmul(void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*,
                   size_t, void*);

void call(void) {
  printf("%d ", cublasSgemm_v2(0, 0, 0, 1, 1, 1, 0, 0, 1, 0, 1, 0, 0, 1));
  printf("%d\n", cublasLtMatmul(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0));
  fflush(stdout);
}

int main(void) { call(); }
