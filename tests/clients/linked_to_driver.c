// The driver's functions as a library that links to it gets them.
#define FUNCTION(name) \
  int name(void);      \
  void* linked_##name(void) { return (void*)name; }

FUNCTION(cuModuleLoad)
FUNCTION(cuModuleLoadData)
FUNCTION(cuModuleLoadDataEx)
FUNCTION(cuModuleLoadFatBinary)
FUNCTION(cuLibraryLoadData)
FUNCTION(cuLibraryLoadFromFile)
FUNCTION(cuGetProcAddress_v2)
