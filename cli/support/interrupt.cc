#include "stepgraph/internal/cli/interrupt.h"

#include <array>
#include <atomic>
#include <chrono>

namespace stepgraph::cli {
namespace {

// A person sends these, and by sending one again means "at once".
constexpr std::array kUrgentSignals = {SIGINT, SIGTERM, SIGQUIT};
// These come from a closed terminal or pipe, a scheduler's notice or a limit, and may repeat.
constexpr std::array kOtherSignals = {SIGHUP, SIGPIPE, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU};

std::atomic<bool> stop_requested = false;
std::atomic<std::chrono::steady_clock::rep> first_urgent_at = 0;
std::atomic<int> child_process = 0;

void OnSignal(int signal, siginfo_t* info, void* /*context*/) {
  stop_requested = true;
  if (const int child = child_process; child != 0 && info->si_code != SI_KERNEL) {
    kill(child, signal);
  }
}

void OnUrgentSignal(int signal, siginfo_t* info, void* context) {
  using std::chrono::steady_clock;
  OnSignal(signal, info, context);
  const steady_clock::rep now = steady_clock::now().time_since_epoch().count();
  steady_clock::rep first = 0;
  if (first_urgent_at.compare_exchange_strong(first, now)) return;
  // `timeout` and job launchers pass one signal on twice, and that must not cost the checkpoint.
  if (steady_clock::duration(now - first) < std::chrono::milliseconds(500)) return;
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

Interrupt::Interrupt() {
  struct sigaction action{};
  action.sa_flags = SA_RESTART | SA_SIGINFO;
  action.sa_sigaction = OnUrgentSignal;
  for (const int signal : kUrgentSignals) sigaction(signal, &action, &previous_[signal]);
  action.sa_sigaction = OnSignal;
  for (const int signal : kOtherSignals) {
    sigaction(signal, nullptr, &previous_[signal]);
    // One that is ignored, as under nohup, or that a library handles, asks for no stop.
    if (previous_[signal].sa_handler == SIG_DFL) sigaction(signal, &action, nullptr);
  }
}

Interrupt::~Interrupt() {
  for (const auto& [signal, action] : previous_) sigaction(signal, &action, nullptr);
  stop_requested = false;
  first_urgent_at = 0;
}

bool Interrupt::requested() { return stop_requested; }
void Interrupt::PassOnTo(int process) { child_process = process; }

}  // namespace stepgraph::cli
