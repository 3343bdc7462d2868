#pragma once

#include <csignal>

namespace stepgraph::cli {

// While it lives, the first SIGINT or SIGTERM only asks the program to stop. A second one kills it.
class Interrupt {
 public:
  Interrupt();
  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;
  ~Interrupt();

  static bool requested();

 private:
  struct sigaction previous_interrupt_{};
  struct sigaction previous_terminate_{};
};

}  // namespace stepgraph::cli
