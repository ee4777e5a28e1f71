/* Stands in for cuDNN's graph interface. It keeps no attribute, and runs nothing: a plan's execution gives STATUS. */
#include <stdlib.h>

size_t cudnnGetVersion(void) { return 91900; }
int cudnnBackendExecute(void) { return STATUS; }

int cudnnBackendCreateDescriptor(int type, void** made) {
  *made = malloc(type + 1);
  return 0;
}

int cudnnBackendDestroyDescriptor(void* descriptor) {
  free(descriptor);
  return 0;
}

#define SUCCEEDS(name) \
  int cudnn##name(void) { return 0; }

SUCCEEDS(BackendSetAttribute)
SUCCEEDS(BackendGetAttribute)
SUCCEEDS(BackendFinalize)
SUCCEEDS(GetStream)
SUCCEEDS(GetTensorNdDescriptor)
SUCCEEDS(GetFilterNdDescriptor)
SUCCEEDS(GetConvolutionNdDescriptor)
SUCCEEDS(GetConvolutionGroupCount)
SUCCEEDS(GetConvolutionMathType)
SUCCEEDS(GetActivationDescriptor)
SUCCEEDS(GetConvolutionForwardWorkspaceSize)
SUCCEEDS(GetConvolutionBackwardDataWorkspaceSize)
SUCCEEDS(GetConvolutionBackwardFilterWorkspaceSize)
