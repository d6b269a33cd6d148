// The test stands where Nsight would: NVTX calls a tool that is linked into the program.

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include "tests/support/backends.h"
#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

thread_local std::string* ranges_seen = nullptr;

int push_range(nvtxDomainHandle_t /*domain*/, const nvtxEventAttributes_t* range) {
  if (ranges_seen != nullptr) *ranges_seen += std::string("(") + range->message.ascii;
  return 0;
}

int pop_range(nvtxDomainHandle_t /*domain*/) {
  if (ranges_seen != nullptr) *ranges_seen += ")";
  return 0;
}

int attach_tool(NvtxGetExportTableFunc_t table_for) {
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(table_for(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(push_range);
  *table[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(pop_range);
  return 1;
}

TEST(Nvtx, EachOperationIsARangeThatEndsEvenIfItThrows) {
  const Tensor table = zeros({2, 2});
  const Tensor wild = full({1}, 5, DType::int64);
  std::string ranges;
  ranges_seen = &ranges;
  exp(table);
  EXPECT_THROW(embedding(wild, table), InvalidArgument);
  ranges_seen = nullptr;
  EXPECT_EQ(ranges, "(exp)(embedding)");
}

}  // namespace
}  // namespace jagged::test

extern "C" {
NvtxInitializeInjectionNvtxFunc_t InitializeInjectionNvtx2_fnptr = jagged::test::attach_tool;
}
