#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "stepgraph/engine/error.h"
#include "stepgraph/engine/memory.h"
#include "stepgraph/engine/stream.h"

// Tests are compiled once and linked twice: with CUDA, where they run on the CPU and on any GPU,
// and with the simulator.
namespace stepgraph {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::Pointwise;
using ::testing::SizeIs;

// Defined by the platform that the program is linked with.
std::vector<Backend> TestedBackends();
Device FreshDevice(Backend backend);
void ExpectHealthy();
// From now on kernels get at most this many blocks. False if the platform cannot arrange that.
bool LimitBlocks(unsigned most);

// A test that runs on every back end.
class OnDevice : public ::testing::TestWithParam<Backend> {
 protected:
  ~OnDevice() override { ExpectHealthy(); }

  Device device = FreshDevice(GetParam());
  Stream stream = device.NewStream();
};

std::string BackendName(const ::testing::TestParamInfo<Backend>& info);
std::vector<Backend> CudaIfTested();

#define SUITE_ON(Suite, backends)                       \
  using Suite = ::stepgraph::OnDevice;                  \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Suite); \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(backends), ::stepgraph::BackendName)
#define SUITE_ON_ALL_BACKENDS(Suite) SUITE_ON(Suite, ::stepgraph::TestedBackends())
#define SUITE_ON_CUDA(Suite) SUITE_ON(Suite, ::stepgraph::CudaIfTested())

// The message of the Error with this code that `action` throws. Any other outcome fails the test.
std::string ErrorOf(ErrorCode code, const std::function<void()>& action);
inline std::string Refusal(const std::function<void()>& action) {
  return ErrorOf(ErrorCode::kInvalidArgument, action);
}

// A device array that a test can set and read. Both wait for the whole device.
template <typename T = float>
class Array {
 public:
  Array(Device device, const std::vector<T>& values)
      : device_(device), buffer_(device, values.size() * sizeof(T)) {
    Set(values);
  }

  void Set(const std::vector<T>& values) const {
    device_.Synchronize();
    device_.stream().Write(data(), values.data(), buffer_.bytes());
  }
  std::vector<T> Get() const {
    std::vector<T> values(buffer_.bytes() / sizeof(T));
    device_.Synchronize();
    device_.stream().Read(values.data(), data(), buffer_.bytes());
    return values;
  }
  T First() const { return Get().front(); }
  T* data() const { return buffer_.data<T>(); }

 private:
  Device device_;
  DeviceBuffer buffer_;
};

class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }
  std::filesystem::path Write(const std::string& name, const std::string& bytes) const;
  std::string Read(const std::string& name) const;
  std::vector<std::string> List() const;

 private:
  std::filesystem::path path_;
};

class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value);
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  const char* name_;
};

}  // namespace stepgraph
