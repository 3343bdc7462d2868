// An NVTX injection library, loaded as Nsight's is. It prints each range with those it lies in.

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <string>
#include <vector>

namespace {

std::vector<std::string>& Open() {
  thread_local std::vector<std::string> open;
  return open;
}

nvtxDomainHandle_t CreateDomain(const char* name) {
  return reinterpret_cast<nvtxDomainHandle_t>(new std::string(name));
}

int Push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* range) {
  const std::string outer =
      Open().empty() ? *reinterpret_cast<std::string*>(domain) : Open().back();
  const bool numbered = range->payloadType == NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
  Open().push_back(outer + '|' + range->message.ascii +
                   (numbered ? '#' + std::to_string(range->payload.ullValue) : ""));
  std::fprintf(stderr, "nvtx|%s\n", Open().back().c_str());
  return 0;
}

int Pop(nvtxDomainHandle_t /*domain*/) {
  Open().pop_back();
  return 0;
}

}  // namespace

extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_export_table) {
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(get_export_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  if (callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size) == 0) return 0;
  *table[NVTX_CBID_CORE2_DomainCreateA] = reinterpret_cast<NvtxFunctionPointer>(CreateDomain);
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(Push);
  *table[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(Pop);
  return 1;
}
