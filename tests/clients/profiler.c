/* An NVTX tool that prints the ranges of every named domain. */
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>

static void note(const char* what, const char* name) {
  FILE* file = fopen(getenv("RANGES"), "a");
  fprintf(file, "%s%s\n", what, name);
  fclose(file);
}

static nvtxDomainHandle_t create(const char* name) { return note("domain ", name), (nvtxDomainHandle_t)1; }
static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* range) {
  return note("push ", range->message.ascii), !domain;
}
static int pop(nvtxDomainHandle_t domain) { return note("pop", ""), !domain; }

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  NvtxFunctionTable table = NULL;
  unsigned size = 0;
  ((const NvtxExportTableCallbacks*)get_table(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create;
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
  *table[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
  return 1;
}
