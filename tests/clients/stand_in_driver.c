// A libcuda.so.1 that runs nothing. It saves each image that it is given in the folder LOADED, as a numbered file.
//
//   CHIPS    the compute capability of each card, as in "75,86"
//   CURRENT  the card of the current context, or -1 for none
//   LINKED   the cubin that any PTX compiles to
//   FAULT    "refuse" takes only the image in the file ACCEPTED; "wrong" and "ignored" spoil the self-test's results
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kInvalidImage = 200, kNoContext = 201, kNoFile = 301, kNotFound = 500 };

static int has_fault(const char* name) { return getenv("FAULT") && strcmp(getenv("FAULT"), name) == 0; }
static int current(void) { return getenv("CURRENT") && !getenv("CUDA_VISIBLE_DEVICES") ? atoi(getenv("CURRENT")) : 0; }

static char* contents(const char* path, size_t* size) {
  FILE* file = path ? fopen(path, "rb") : NULL;
  if (!file) return NULL;
  char* bytes = calloc(1, 1 << 22);
  *size = fread(bytes, 1, 1 << 22, file);
  fclose(file);
  return bytes;
}

static size_t size_of(const char* image) {
  const Elf64_Ehdr* elf = (const Elf64_Ehdr*)image;
  if (strncmp(image, ELFMAG, 4) == 0) return elf->e_phoff + elf->e_phnum * sizeof(Elf64_Phdr);
  return strncmp(image, "\x50\xed\x55\xba", 4) == 0 ? 16 + ((const size_t*)image)[1] : strlen(image);
}

static const char* unwrapped(const char* image) {
  return strncmp(image, "\xb1\x43\x62\x46", 4) == 0 ? ((const char* const*)image)[1] : image;
}

static void save(const char* image) {
  static int count;
  char path[4096];
  if (!getenv("LOADED") || getenv("CUDA_VISIBLE_DEVICES")) return;  // the self-test has that variable
  snprintf(path, sizeof path, "%s/%03d", getenv("LOADED"), __atomic_fetch_add(&count, 1, __ATOMIC_RELAXED));
  FILE* file = fopen(path, "wb");
  fwrite(image, 1, size_of(image), file);
  fclose(file);
}

static int load(const void** handle, const char* image) {
  size_t size = 0;
  if (!image) return kNoFile;
  if (size_of(unwrapped(image)) > 1 << 22) return kInvalidImage;
  if (has_fault("refuse") && !getenv("CUDA_VISIBLE_DEVICES") && contents(getenv("ACCEPTED"), &size) &&
      size != size_of(unwrapped(image)))
    return kInvalidImage;
  save(unwrapped(*handle = image));
  return 0;
}

static size_t unused;

int cuModuleLoadData(const void** module, const char* image) {
  return current() < 0 ? kNoContext : load(module, image);
}
int cuModuleLoad(const void** module, const char* file) { return load(module, contents(file, &unused)); }
int cuModuleLoadDataEx(const void** module, const char* image) { return load(module, image); }
int cuModuleLoadFatBinary(const void** module, const char* image) { return load(module, image); }
int cuLibraryLoadData(const void** library, const char* image) { return load(library, image); }
int cuLibraryLoadFromFile(const void** library, const char* file) { return load(library, contents(file, &unused)); }

/// As the driver does with an image that its caller has promised to keep.
int cuLibraryGetModule(void** module, const char* library) { return save(unwrapped(library)), 0; }

int cuLinkCreate(void) { return current() < 0 ? kNoContext : 0; }
int cuLinkCreate_v2(void) __attribute__((alias("cuLinkCreate")));
int cuLinkComplete(void* state, char** cubin, size_t* size) {
  return (*cubin = contents(getenv("LINKED"), size)) ? 0 : kInvalidImage;
}

int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuGetErrorString(int error, const char** text) { return *text = "a stand-in's error", 0; }
int cuCtxGetDevice(int* device) { return (*device = current()) < 0 ? kNoContext : 0; }
int cuDeviceGetCount(int* count) { return *count = (int)(strlen(getenv("CHIPS")) + 1) / 3, 0; }
int cuDeviceGetUuid_v2(char* uuid, int device) { return memset(uuid, device, 16), 0; }
int cuDeviceGetUuid(char* uuid, int device) __attribute__((alias("cuDeviceGetUuid_v2")));

int cuDeviceGetAttribute(int* value, int which, int device) {
  enum { kMajor = 75 };
  if (getenv("CUDA_VISIBLE_DEVICES")) device = getenv("CUDA_VISIBLE_DEVICES")[5] - '0';
  return *value = getenv("CHIPS")[3 * device + (which != kMajor)] - '0', 0;
}

// For the self-test. A kernel's results are its module's size where they should depend on that, and else zero.
static size_t module_size, result;

int cuModuleGetFunction(const char** function, const char* module, const char* name) {
  return module_size = size_of(module), *function = name, 0;
}

int cuLaunchKernel(const char* name) {
  if (has_fault("crash")) abort();
  const int depends = strcmp(name, "witness") == 0
                          ? !has_fault("ignored") && strcmp(getenv("CMPSHIM_ASSUME_CARD"), "40hx")
                          : has_fault("wrong");
  return result = depends ? module_size : 0, 0;
}

int cuMemcpyDtoH_v2(size_t* to) { return *to = result, 0; }

#define SUCCEEDS(name) \
  int name(void) { return 0; }
// clang-format off
SUCCEEDS(cuInit) SUCCEEDS(cuDevicePrimaryCtxRetain) SUCCEEDS(cuCtxSetCurrent) SUCCEEDS(cuMemAlloc_v2)
SUCCEEDS(cuMemcpyHtoD_v2) SUCCEEDS(cuLinkAddData_v2) SUCCEEDS(cuLinkDestroy)

int cuGetProcAddress_v2(const char* name, void** function, int release) {
#define GIVE(known) if (strcmp(name, #known) == 0) return *function = (void*)known, 0;
  GIVE(cuModuleLoad) GIVE(cuModuleLoadData) GIVE(cuModuleLoadDataEx) GIVE(cuModuleLoadFatBinary)
  GIVE(cuLibraryLoadData) GIVE(cuLibraryLoadFromFile) GIVE(cuInit)
  *function = strcmp(name, "cuGetProcAddress") == 0 ? (void*)cuGetProcAddress_v2 : NULL;
  return *function ? 0 : kNotFound;
}
// clang-format on

int cuGetProcAddress(const char* name, void** function, int release) __attribute__((alias("cuGetProcAddress_v2")));
