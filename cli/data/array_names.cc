#include "array_names.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <vector>

#include "stepgraph/internal/require.h"

namespace stepgraph::cli {
namespace {

using Words = std::vector<std::string>;

Words WordsFor(Part part) {
  if (part == Part::kValidation) return {"val", "valid", "validation"};
  return {part == Part::kTrain ? "train" : "test"};
}

// What an input's arrays may be called. An earlier one wins. With none, "train" is the name.
Words UsualStems(const std::string& input) {
  if (input == "x") return {"x", "images", "features", "input_ids", "arr_0", ""};
  if (input == "y") return {"y", "labels", "targets", "arr_1"};
  return {input};
}

std::string StemOf(const std::string& training_name) {
  const std::string name = absl::AsciiStrToLower(training_name);
  if (name == "train") return "";
  return std::string(absl::StripSuffix(absl::StripPrefix(name, "train_"), "_train"));
}

}  // namespace

std::optional<Part> PartNamedIn(const std::string& name) {
  const Words words = absl::StrSplit(absl::AsciiStrToLower(name), absl::ByAnyChar("_-. "));
  for (const Part part : {Part::kTrain, Part::kTest, Part::kValidation}) {
    if (std::ranges::find_first_of(words, WordsFor(part)) != words.end()) return part;
  }
  return std::nullopt;
}

std::string NameInPart(const std::string& stem, Part part) {
  return stem + '_' + WordsFor(part).front();
}

std::optional<std::string> ArrayNames::Find(const std::string& input, Part part) {
  const std::string key = part == Part::kTrain ? input : NameInPart(input, part);
  asked_.insert(key);
  if (const auto chosen = chosen_.find(key); chosen != chosen_.end()) {
    if (arrays_.contains(chosen->second)) return chosen->second;
    std::optional<std::string> found = WithStem(chosen->second, part);
    Require(found.has_value(), "--map: %s has no array or column \"%s\"", path_, chosen->second);
    return found;
  }
  if (part != Part::kTrain) {
    const std::optional<std::string> training = Find(input, Part::kTrain);
    return training ? WithStem(StemOf(*training), part) : std::nullopt;
  }
  for (const std::string& stem : UsualStems(input)) {
    if (std::optional<std::string> found = WithStem(stem, part)) return found;
  }
  return std::nullopt;
}

bool ArrayNames::IsCalled(const std::string& input, const std::string& stem) {
  return StemOf(Find(input, Part::kTrain).value_or("")) == stem;
}

void ArrayNames::RequireAllChoicesUsed() const {
  for (const auto& [input, stored] : chosen_) {
    Require(asked_.contains(input), "--map %s: the workload has no such input; it has %s", input,
            absl::StrJoin(asked_, ", "));
  }
}

std::optional<std::string> ArrayNames::WithStem(const std::string& stem, Part part) const {
  Words names = part == Part::kTrain ? Words{stem} : Words{};
  if (stem.empty()) names = WordsFor(part);
  for (const std::string& word : WordsFor(part)) {
    names.push_back(absl::StrFormat("%s_%s", stem, word));
    names.push_back(absl::StrFormat("%s_%s", word, stem));
  }
  std::optional<std::string> found;
  for (const auto& entry : arrays_) {
    const std::string& stored = entry.first;
    const auto matches = [&](const auto& name) { return absl::EqualsIgnoreCase(name, stored); };
    if (std::ranges::none_of(names, matches)) continue;
    if (found) Reject("%s is ambiguous: it has both \"%s\" and \"%s\"", path_, *found, stored);
    found = stored;
  }
  return found;
}

}  // namespace stepgraph::cli
