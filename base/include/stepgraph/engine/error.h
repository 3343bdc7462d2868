#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace stepgraph {

enum class ErrorCode : std::uint8_t {
  kInvalidArgument,  // Wrong use of the API, or bad input.
  kUnavailable,      // The requested device or driver is not there.
  kOutOfMemory,
  kCapture,     // The work cannot be recorded. Nothing ran, and the stream is usable.
  kStaleGraph,  // A replay would differ from what the code now asks for. Nothing ran.
  kDevice,      // A device call failed; the device is still usable.
  kDeviceLost,  // Work faulted on the device. Only a new process can use it again.
  kIo,          // Writing a file failed.
};

// The one exception type that stepgraph throws. The message names the cause and, where there is
// one, the remedy.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace stepgraph
