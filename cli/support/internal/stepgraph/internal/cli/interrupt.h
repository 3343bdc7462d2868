#pragma once

#include <csignal>
#include <map>

namespace stepgraph::cli {

// While it lives, a signal that would end the program only asks it to stop. A second SIGINT,
// SIGTERM or SIGQUIT kills it.
class Interrupt {
 public:
  Interrupt();
  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;
  ~Interrupt();

  static bool requested();
  // From now on that process gets the signals too, unless the terminal sent them to both. 0 is
  // none.
  static void PassOnTo(int process);

 private:
  std::map<int, struct sigaction> previous_;
};

}  // namespace stepgraph::cli
