#include "findings.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <utility>

#include "stepgraph/internal/text.h"

namespace stepgraph::internal {
namespace {

constexpr std::size_t kMaxFindings = 64;

}  // namespace

void Findings::Add(Finding finding) {
  if (const auto same = std::ranges::find(list_, finding.place, &Finding::place);
      same != list_.end()) {
    ++same->repeats;
  } else if (list_.size() < kMaxFindings) {
    list_.push_back(std::move(finding));
  } else {
    ++unlisted_;
  }
}

std::string Findings::ToString() const {
  std::vector<std::string> sentences;
  for (auto first = list_.begin(); first != list_.end(); ++first) {
    if (std::ranges::find(list_, first->remedy, &Finding::remedy) != first) continue;
    std::vector<std::string> items;
    for (const Finding& each : list_) {
      if (each.remedy != first->remedy) continue;
      items.push_back(each.text);
      if (each.repeats > 0) items.back() += " (and in " + Counted(each.repeats, "more node") + ")";
    }
    const char* lead = first->remedy.empty() ? "" : items.size() > 1 ? ". For each: " : ": ";
    sentences.push_back(absl::StrCat(absl::StrJoin(items, "; "), lead, first->remedy));
  }
  if (unlisted_ > 0) sentences.push_back(Counted(unlisted_, "difference") + " beyond these");
  return absl::StrJoin(sentences, ". Also, ");
}

void AuditFindings::MakeAllErrors() {
  for (Finding doubt : doubts.list()) {
    doubt.text.insert(0, "there is a change in ");
    errors.Add(std::move(doubt));
  }
  for (const Finding& node : skipped.list()) {
    errors.Add({node.place, "the audit cannot read " + node.text,
                "run the replay check, and do without warnings_as_errors"});
  }
  doubts = skipped = {};
}

}  // namespace stepgraph::internal
