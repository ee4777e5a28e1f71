/* Uses both of cuDNN's interfaces as far as they go without a GPU, and prints the vendor's statuses. */
#include <stdint.h>
#include <stdio.h>

int cudnnBackendCreateDescriptor(int, void**);
int cudnnBackendSetAttribute(void*, int, int, int64_t, const void*);
int cudnnBackendGetAttribute(void*, int, int, int64_t, int64_t*, void*);
int cudnnBackendFinalize(void*);
int cudnnBackendExecute(void*, void*, void*);
int cudnnBackendDestroyDescriptor(void*);
int cudnnConvolutionForward(void*, void*, void*, void*, void*, void*, void*, int, void*, size_t, void*, void*, void*);

enum { kTensor = 17, kUniqueId = 906, kInt64 = 3 };

int main(void) {
  void* tensor = 0;
  int64_t id = 7;
  int64_t count = 0;
  printf("%d ", cudnnBackendCreateDescriptor(kTensor, &tensor));
  printf("%d ", cudnnBackendSetAttribute(tensor, kUniqueId, kInt64, 1, &id));
  printf("%d ", cudnnBackendSetAttribute(tensor, kUniqueId, kInt64, 1, 0));
  printf("%d ", cudnnBackendFinalize(tensor));
  printf("%d ", cudnnBackendGetAttribute(tensor, kUniqueId, kInt64, 1, &count, &id));
  printf("%d ", cudnnBackendExecute(0, tensor, tensor));
  printf("%d ", cudnnBackendDestroyDescriptor(tensor));
  printf("%d\n", cudnnConvolutionForward(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0));
}
