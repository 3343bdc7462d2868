#include "stepgraph/internal/cli/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

namespace stepgraph::cli {
namespace {

bool status_shown = false;
int own_rank = 0;

std::size_t TerminalWidth() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

bool HasTerminal() {
  static const bool kPresent = [] {
    const char* kind = std::getenv("TERM");
    return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
  }();
  return kPresent;
}

void ShowStatus(std::string_view line) {
  if (!HasTerminal() || (line.empty() && !status_shown)) return;
  // A line that wraps could not be replaced.
  absl::FPrintF(stderr, "\r%s\x1b[K", line.substr(0, TerminalWidth() - 1));
  status_shown = !line.empty();
}

void Say(std::string_view line) {
  ShowStatus("");
  // In one write, so that ranks' lines do not mix.
  const std::string rank = own_rank > 0 ? absl::StrFormat("rank %d: ", own_rank) : "";
  std::fputs(("stepgraph: " + rank + Printable(line) + '\n').c_str(), stderr);
}

void PrefixLinesWithRank(int rank) { own_rank = rank; }

void Warn(std::string_view line) { Say("warning: " + std::string(line)); }

}  // namespace stepgraph::cli
