#include "stepgraph/internal/kernel_symbol.h"

#include "testing.h"

namespace stepgraph::internal {
namespace {

TEST(KernelSymbol, ANameHasNoReturnType) {
  // std::enable_if<true, void>::type gemv::kernel<float>(float*, int)
  const KernelSymbol parsed =
      ParseKernelSymbol("_ZN4gemv6kernelIfEENSt9enable_ifILb1EvE4typeEPT_i");
  EXPECT_EQ(parsed.name, "gemv::kernel<float>");
  EXPECT_THAT(*parsed.parameters, SizeIs(2));
}

TEST(KernelSymbol, LongNamesAreCutAndStayDistinct) {
  const std::string start(300, 'a');
  EXPECT_THAT(ShortKernelName(start + "1"), SizeIs(100));
  EXPECT_NE(ShortKernelName(start + "1"), ShortKernelName(start + "2"));
  EXPECT_EQ(ShortKernelName("Scale<float, 4>"), "Scale<float, 4>");
}

}  // namespace
}  // namespace stepgraph::internal
