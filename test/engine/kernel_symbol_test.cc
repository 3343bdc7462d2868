#include "stepgraph/internal/kernel_symbol.h"

#include "testing.h"

namespace stepgraph::cuda {
namespace {

TEST(Signature, ANameHasNoReturnType) {
  // std::enable_if<true, void>::type gemv::kernel<float>(float*, int)
  const Signature parsed = ParseSignature("_ZN4gemv6kernelIfEENSt9enable_ifILb1EvE4typeEPT_i");
  EXPECT_EQ(parsed.name, "gemv::kernel<float>");
  EXPECT_THAT(*parsed.parameters, SizeIs(2));
}

TEST(Signature, LongNamesAreCutAndStayDistinct) {
  const std::string start(300, 'a');
  EXPECT_THAT(Shortened(start + "1"), SizeIs(100));
  EXPECT_NE(Shortened(start + "1"), Shortened(start + "2"));
  EXPECT_EQ(Shortened("Scale<float, 4>"), "Scale<float, 4>");
}

}  // namespace
}  // namespace stepgraph::cuda
