#pragma once

/// @file
/// The exception that stepgraph throws, and its codes.

#include <cstdint>
#include <stdexcept>
#include <string>

namespace stepgraph {

/// The kind of an Error, which tells what is still usable.
///
/// @code
/// const auto is_fatal = [](const sg::Error& e) { return e.code() == sg::ErrorCode::kDeviceLost; };
/// @endcode
enum class ErrorCode : std::uint8_t {
  kInvalidArgument,  ///< Wrong use of the API, or bad input.
  kUnavailable,      ///< The requested device or driver is not there.
  kOutOfMemory,      ///< The device, or the process's address space, has too little.
  kCapture,          ///< The work cannot be recorded. Nothing ran, and the stream is usable.
  kStaleGraph,       ///< A replay would differ from what the code now asks for. Nothing ran.
  kDevice,           ///< A device call failed; the device is still usable.
  kDeviceLost,       ///< Work faulted on the device. Only a new process can use it again.
  kIo,               ///< Writing a file failed.
};

/// The one exception type that stepgraph throws. The message names the cause and, where there is
/// one, the remedy.
///
/// Any call that reaches a device may throw it with kDevice or kDeviceLost, and any that allocates
/// with kOutOfMemory. Most objects throw kInvalidArgument if they are used after a move. Each type
/// names only what it throws besides those.
///
/// @code
/// try {
///   cache.Run(128, [&](const sg::Stream& on) { Train(on); });
/// } catch (const sg::Error& error) {
///   std::cerr << error.what() << '\n';
/// }
/// @endcode
class Error : public std::runtime_error {
 public:
  /// `what()` will return the message.
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  /// The kind of failure.
  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace stepgraph
