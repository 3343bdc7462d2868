#include "updater.h"

#include <algorithm>
#include <list>
#include <optional>
#include <utility>

#include "audit.h"
#include "form.h"
#include "graph_nodes.h"
#include "stage.h"
#include "stepgraph/internal/require.h"

namespace stepgraph::internal {
namespace {

constexpr std::size_t kMostForms = 4;
constexpr int kMostMissesInARow = 8;
constexpr std::size_t kMostChangesNoted = 32;

void NoteChange(UpdateNeeds& needs, const std::string& place, const std::string& text) {
  if (needs.changes.size() < kMostChangesNoted) needs.changes.try_emplace(place, text);
}

void NoteChanges(UpdateNeeds& needs, std::span<const Node> first, std::span<const Node> now) {
  const AuditFindings findings = Compare(first, now, /*two_threads_recorded=*/false);
  ++needs.compared;
  for (const Finding& each : findings.errors.list()) NoteChange(needs, each.place, each.text);
  for (const Finding& each : findings.doubts.list()) {
    NoteChange(needs, each.place, "perhaps " + each.text);
  }
}

}  // namespace

struct Updater::Form {
  std::unique_ptr<Compiled> compiled;
  std::vector<Node> outline;
  std::vector<Node> first;  // In full, as it was instantiated: what a true replay would freeze.
};

struct Updater::Forms final : Policy::Payload {
  GraphSize size() const {
    GraphSize sum{.graphs = 0};
    for (const Form& form : list) sum = sum + form.compiled->size;
    return sum;
  }

  std::string LimitPassed(const Policy& policy) const {
    return list.size() > kMostForms ? absl::StrFormat("a key keeps %d", kMostForms)
                                    : policy.LimitPassedBy(size());
  }

  // The form that has taken the recording's graph, if any would.
  Form* Patch(Recording& recording) {
    const auto form = std::ranges::find_if(list, [&](const Form& each) {
      return HaveSameForm(each.outline, recording.nodes) &&
             each.compiled->executable.impl().Update(recording.graph.impl());
    });
    if (form == list.end()) return nullptr;
    list.splice(list.begin(), list, form);
    misses_in_a_row = 0;
    form->compiled->graph = std::move(recording.graph);
    form->compiled->copies_pageable = CopiesPageable(recording.nodes);
    form->compiled->outputs = std::move(recording.outputs);
    return &*form;
  }

  std::list<Form> list;  // Most recently used first.
  int misses_in_a_row = 0;
};

Updater::Updater(const Stream& stream, const Options& options, StepLife& life)
    : stream_(stream),
      life_(life),
      policy_(life.policy),
      warnings_as_errors_(options.warnings_as_errors) {}

Updater::Outcome Updater::Use(Policy::Entry& entry, Recording recording, bool compare, bool ahead) {
  auto* forms = static_cast<Forms*>(entry.graph());
  std::optional<Stage> stage(std::in_place, life_.timer,
                             forms != nullptr ? Phase::kUpdate : Phase::kRecord);
  single_use_.reset();
  std::string obstacle = WhyUnpatchable(recording.nodes);

  if (Form* form = forms != nullptr && obstacle.empty() ? forms->Patch(recording) : nullptr) {
    Compiled& compiled = *form->compiled;
    recording.nodes.clear();  // Here, so that the time to free them counts as this stage's.
    if (compare && !ahead) {
      stage.reset();
      stage.emplace(life_.timer, Phase::kAudit);
      const std::vector<Node> now = ReadNodes(compiled.graph);
      NoteChanges(compiled.account->details.update, form->first, now);
      compiled.host_sources = FindHostSources(stream_.device().impl(), now);
      policy_.Audited(entry);
    }
    return {StepMode::kUpdate, &compiled};
  }

  std::vector<Node> outline = std::exchange(recording.nodes, ReadNodes(recording.graph));
  std::string why_missed;
  if (forms != nullptr) {
    const Form& latest = forms->list.front();
    why_missed = DescribeChangeOfForm(latest.first, recording.nodes);
    if (why_missed.empty())
      why_missed = "a launch, copy or fill changed in a way that CUDA refused";
    if (policy_.strict() && !ahead) {
      Fail(ErrorCode::kCapture,
           "the cache is strict, and no graph of {%s} can be patched, as %s. Prepare this call too",
           entry.key().ToString(), why_missed);
    }
    NoteChange(latest.compiled->account->details.update, "the form", why_missed);
    if (!ahead && ++forms->misses_in_a_row >= kMostMissesInARow) {
      obstacle = absl::StrFormat("%d calls in a row each needed a new graph. In the last, %s",
                                 kMostMissesInARow, why_missed);
    }
  }
  if (!obstacle.empty()) {
    policy_.Unpatchable(entry, obstacle);
  } else {
    WarnOfWhatMayDiffer(entry.key(), recording.nodes);
  }
  stage.reset();
  // The body's host code has run for this call, so even a key that gives up launches this graph.
  return {StepMode::kCapture,
          &Instantiate(entry, recording, why_missed, std::move(outline), ahead)};
}

Compiled& Updater::Instantiate(Policy::Entry& entry, Recording& recording,
                               const std::string& why_missed, std::vector<Node> outline,
                               bool ahead) {
  std::unique_ptr<Policy::Payload> payload =
      entry.graph() != nullptr ? policy_.Outgrown(entry, why_missed) : std::make_unique<Forms>();
  auto& forms = static_cast<Forms&>(*payload);
  const auto evict = [&](const std::string& because) {
    if (forms.list.empty()) return false;
    forms.list.pop_back();
    life_.Note(CacheEvent::Kind::kEviction, entry.key().ToString(),
               "it was the least recently used of the key's graphs, and " + because);
    return true;
  };
  try {
    std::unique_ptr<Compiled> compiled = Compile(recording, entry, stream_, life_, [&] {
      return evict("the device had no memory for another graph");
    });
    forms.list.push_front({std::move(compiled), std::move(outline), std::move(recording.nodes)});
  } catch (const Error&) {
    while (evict("another could not be instantiated")) {
    }
    throw;
  }
  for (std::string limit; forms.list.size() > 1 && !(limit = forms.LimitPassed(policy_)).empty();) {
    evict(limit);
    if (ahead) WarnOnce(entry.key(), "preparing this call evicted a graph of its key, as " + limit);
  }
  Compiled& newest = *forms.list.front().compiled;
  newest.account->graph_bytes = forms.size().bytes;
  single_use_ = policy_.Captured(entry, std::move(payload), forms.size(), ahead);
  return newest;
}

void Updater::WarnOnce(const Key& key, const std::string& warning) {
  if (warnings_as_errors_) {
    Fail(ErrorCode::kCapture, "warnings are errors, and {%s} has one: %s", key.ToString(), warning);
  }
  if (warnings_.insert(warning).second) {
    life_.Note(CacheEvent::Kind::kWarning, key.ToString(), warning);
  }
}

void Updater::WarnOfWhatMayDiffer(const Key& key, std::span<const Node> nodes) {
  const auto is_download = [&](const Node& node) {
    return node.kind == Node::Kind::kCopy &&
           (node.pageable == Node::Pageable::kDestination ||
            stream_.device().impl().IsPinned(node.arguments[0].As<const void*>()));
  };
  if (nodes.empty()) {
    WarnOnce(key,
             "the step queued nothing on its stream. If it should have, pass that stream to every "
             "launch, copy and library handle");
  }
  if (std::ranges::any_of(nodes, is_download)) {
    WarnOnce(
        key,
        "the step copies to the host, and none of its work runs until the body has returned. "
        "Code in the body that reads the copy gets an earlier step's values, so read it outside");
  }
}

}  // namespace stepgraph::internal
