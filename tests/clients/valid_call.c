/* A valid product, for a stand-in library that never touches the matrices. */
#include <stdio.h>

int cublasSgemm_v2(void*, int, int, int, int, int, float*, float*, int, float*, int, float*, float*, int);
int cublasStrsm_v2(void);

int main(void) {
  float x[3] = {1, 1, 1};
  for (int i = 0; i < 2; ++i) printf("%d ", cublasSgemm_v2(x, 0, 0, 1, 1, 1, x, x, 1, x + 1, 1, x, x + 2, 1));
  printf("%d\n", cublasStrsm_v2());
}
