#include "stepgraph/ops/safetensors.h"

#include <cstring>

#include "stepgraph/engine/cpu.h"
#include "testing.h"

namespace stepgraph {
namespace {

std::string FileWith(const std::string& header, const std::string& body) {
  std::string length(8, '\0');
  const std::uint64_t size = header.size();
  std::memcpy(length.data(), &size, 8);
  return length + header + body;
}

std::string Entry(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return R"({"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
}

TEST(Safetensors, WhatIsSavedIsReadBack) {
  const ScratchFolder folder;
  const Device device = cpu::Open();
  const Array<> weights(device, {1, 2, 3});
  const Array<std::int64_t> count(device, {7});
  const State state = State()
                          .Add("w \"é\"", weights.data(), 3)
                          .Add("count", count.data(), 1)
                          .Add("none", weights.data(), 0);
  SaveSafetensors(folder / "a", state, device, {{"note", "a\nb"}});
  weights.Set({0, 0, 0});
  count.Set({0});
  const Safetensors file(folder / "a");
  file.CopyTo(state, device);
  EXPECT_THAT(weights.Get(), ElementsAre(1, 2, 3));
  EXPECT_EQ(count.First(), 7);
  EXPECT_EQ(file.metadata().at("note"), "a\nb");
}

TEST(Safetensors, HalfPrecisionLoadsAndAMismatchChangesNothing) {
  const ScratchFolder folder;
  const Device device = cpu::Open();
  const Array<> values(device, {9, 9});
  const Safetensors file(folder.Write(
      "a", FileWith(R"({"a":)" + Entry("F16", "[1]", "[0,2]") + "}", std::string("\x00\x3C", 2))));
  const State both = State().Add("a", values.data(), 1).Add("b", values.data() + 1, 1);
  EXPECT_THAT(Refusal([&] { file.CopyTo(both, device); }), HasSubstr("no tensor \"b\""));
  EXPECT_THAT(Refusal([&] { file.CopyTo(State().Add("a", values.data(), 2), device); }),
              HasSubstr("float16 [1], and the model's is float32 [2]"));
  EXPECT_THAT(values.Get(), ElementsAre(9, 9));
  file.CopyTo(State().Add("a", values.data(), 1), device);
  EXPECT_THAT(values.Get(), ElementsAre(1, 9));
}

TEST(Safetensors, ADamagedFileIsRefusedWithItsFault) {
  const ScratchFolder folder;
  const auto one = [](const std::string& entry, std::size_t bytes) {
    return FileWith(R"({"x":)" + entry + "}", std::string(bytes, 'a'));
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "only 0 bytes"},
      {"x,y\n1,2\n3,4\n", "not a safetensors file"},
      {std::string(8, '\xFF') + "{}", "limit is 100 MB"},
      {FileWith("{}   ", "").substr(0, 11), "truncated"},
      {FileWith("{x}", ""), "not a JSON object"},
      {FileWith("{\"x\":" + std::string(100000, '['), ""), "not a JSON object"},
      {one("3", 0), "lacks a dtype"},
      {one(Entry("F8_E4M3", "[1]", "[1,0]"), 1), "offsets are not a range"},
      {one(Entry("F32", "[-1]", "[0,4]"), 4), "not a natural number"},
      {one(Entry("F32", "[2]", "[0,4]"), 4), "do not span the 8 bytes"},
      {one(Entry("F32", "[1]", "[4,8]"), 8), "does not start where"},
      {one(Entry("F32", "[2]", "[0,8]"), 7), "truncated"},
      {one(Entry("F32", "[1]", "[0,4]"), 5), "1 bytes follow"},
      {one(Entry("U8", "[4000000000000]", "[0,4000000000000]"), 4), "truncated"},
      {one(Entry("U8", "[4294967296,4294967296]", "[0,0]"), 0), "elements"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT(Refusal([&] { Safetensors{folder.Write("bad", entry.first)}; }),
                AllOf(HasSubstr("bad"), HasSubstr(entry.second)));
  }
}

}  // namespace
}  // namespace stepgraph
