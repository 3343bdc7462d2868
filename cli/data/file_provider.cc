#include <absl/strings/match.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <utility>

#include "array_names.h"
#include "doubts.h"
#include "image_axes.h"
#include "stepgraph/internal/cli/console.h"
#include "stepgraph/internal/cli/provider.h"
#include "stepgraph/internal/elements.h"
#include "stepgraph/ops/loss.h"
#include "text.h"
#include "tokens.h"

namespace stepgraph::cli {
namespace {

using stepgraph::internal::ElementAt;

Shape SampleShape(const Array& array) { return Shape(array.view.shape.dims().subspan(1)); }

bool IsIndex(double value, std::int64_t count) {
  return value >= 0 && value < static_cast<double>(count) && value == std::floor(value);
}

// The classes of [samples, classes], if each row is a single 1 among zeros.
std::optional<Array> FromOneHot(const Array& array) {
  const ArrayView& view = array.view;
  if (view.shape.rank() != 2 || view.shape[1] < 2) return std::nullopt;
  const auto labels = std::make_shared<std::vector<std::int64_t>>();
  for (std::int64_t row = 0; row < view.shape[0]; ++row) {
    for (std::int64_t label = 0; label < view.shape[1]; ++label) {
      const double value =
          ElementAt(view.data, view.dtype, static_cast<std::size_t>(row * view.shape[1] + label));
      if (value != 0 && value != 1) return std::nullopt;
      if (value == 1) labels->push_back(label);
    }
    if (std::ssize(*labels) != row + 1) return std::nullopt;
  }
  return Array{HostArray(labels->data(), {view.shape[0]}), labels};
}

std::string Listed(const Arrays& arrays) {
  constexpr std::size_t kLongest = 200;
  const std::string names =
      absl::StrJoin(arrays, ", ", [](std::string* out, const auto& entry) { *out += entry.first; });
  return names.empty() ? "none"
                       : names.substr(0, kLongest) + (names.size() > kLongest ? "..." : "");
}

using MakeColumn = FunctionRef<Column(const std::string& stored, const Array& array)>;

// What has been read of a file or folder. A sweep's models share it.
struct LoadedData {
  Arrays readers;
  std::map<std::string, Array> arrays;
  std::map<std::pair<std::int64_t, std::int64_t>, Split> texts;  // By vocabulary and context.
  bool was_reviewed = false;
};

std::shared_ptr<LoadedData> LoadedFrom(const std::string& path) {
  static std::map<std::string, std::weak_ptr<LoadedData>> in_use;
  std::shared_ptr<LoadedData> data = in_use[path].lock();
  if (!data) in_use[path] = data = std::make_shared<LoadedData>();
  return data;
}

class FileProvider final : public Provider {
 public:
  FileProvider(std::string path, std::string channels, NameMap chosen)
      : path_(std::move(path)), channels_(std::move(channels)), chosen_(std::move(chosen)) {
    dataset.origin = path_;
  }

  Shape Features(const std::string& name, const Shape& /*generated*/) override {
    return Add(name, [&](const std::string& /*stored*/, const Array& array) {
      return FeatureColumn(name, array);
    });
  }

  Shape Images(const std::string& name, const Shape& /*generated*/) override {
    return Add(name, [&](const std::string& stored, const Array& array) {
      Column column = FeatureColumn(name, array);
      ImageAxes axes;
      try {
        axes = ReadAsImage(column.sample, channels_);
      } catch (const Error& error) {
        Reject("%s: \"%s\": %s", path_, stored, error.what());
      }
      if (!axes.ambiguity.empty() && !std::exchange(warned_of_channels_, true)) {
        Warn(absl::StrFormat("%s: \"%s\": %s", path_, stored, axes.ambiguity));
      }
      column.sample = axes.shape;
      column.channels_first = axes.channels_first;
      return column;
    });
  }

  void Labels(const std::string& name, std::int64_t classes) override {
    dataset.labels = name;
    Add(name, [&](const std::string& stored, const Array& given) {
      const Array array = FromOneHot(given).value_or(given);
      RequireOneEach("label", stored, array);
      RequireAll(
          "label", stored, array, [=](double label) { return IsIndex(label, classes); },
          absl::StrFormat("with %d classes, labels are whole numbers from 0 to %d", classes,
                          classes - 1));
      return Column{name, array, {}, DType::kInt64};
    });
  }

  void Targets(const std::string& name, double least, double most) override {
    Add(name, [&](const std::string& stored, const Array& array) {
      RequireOneEach("target", stored, array);
      RequireAll(
          "target", stored, array, [=](double target) { return target >= least && target <= most; },
          absl::StrFormat("targets are from %g to %g", least, most));
      return Column{name, array, {}, DType::kFloat32};
    });
  }

  void Tokens(const std::string& inputs, const std::string& targets, std::int64_t vocabulary,
              std::int64_t context) override {
    if (format_ == Format::kText) {
      Split& text = loaded_->texts[{vocabulary, context}];
      if (text.columns.empty()) text = ReadText(file_, inputs, targets, vocabulary, context);
      dataset.train = text;
      return;
    }
    Open();
    // Without targets, or under Transformers' names, each token's target is the next one. A
    // workload that asks for "labels" itself gets them as they are.
    const bool has_targets = names_.Find(targets, Part::kTrain).has_value();
    const bool of_transformers = names_.IsCalled(inputs, "input_ids") &&
                                 names_.IsCalled(targets, "labels") &&
                                 !absl::EqualsIgnoreCase(targets, "labels");
    const std::int64_t shift = !has_targets || of_transformers ? 1 : 0;
    const auto add = [&](const std::string& name, bool is_target) {
      const std::int64_t filler = is_target ? kIgnoredLabel : 0;
      const bool reuses_inputs = is_target && !has_targets;
      const auto make = [&](const std::string& stored, const Array& array) {
        const Shape& shape = array.view.shape;
        Require(shape.rank() == 1 || (shape.rank() == 2 && shape[1] - shift <= context),
                "%s: \"%s\" is %s, and must be flat, or [samples, length] with a length of at most "
                "the context, %d",
                path_, stored, shape.ToString(), context);
        if (!reuses_inputs) RequireTokens(stored, array, vocabulary, filler);
        Column column{name, array, {context}, DType::kInt64};
        column.filler = filler;
        if (shape.rank() == 1 || shift > 0) {
          column.spans =
              CutIntoSamples(shape, context, is_target ? shift : 0, is_target ? 0 : shift);
        }
        return column;
      };
      Add(reuses_inputs ? inputs : name, make);
    };
    add(inputs, false);
    add(targets, true);
    if (!has_targets && arrays_.contains("attention_mask")) {
      why_left_out_.emplace_back(
          "So padding is learnt too, unless there are labels with -100 there");
    }
  }

  void Finish() override {
    names_.RequireAllChoicesUsed();
    if (std::exchange(loaded_->was_reviewed, true)) return;
    Arrays unused = arrays_;
    for (const Split* split : {&dataset.train, &dataset.validation, &dataset.test}) {
      for (const Column& column : split->columns) unused.erase(column.stored);
    }
    if (!unused.empty()) {
      if (why_left_out_.empty()) {
        why_left_out_.emplace_back(format_ == Format::kFolder
                                       ? "A folder gives one file for each input and split"
                                       : "--map says which array is which input");
      }
      Warn(absl::StrFormat("%s: left out: %s. %s", path_, Listed(unused),
                           absl::StrJoin(why_left_out_, ". ")));
    }
    for (const std::string& doubt : DoubtsAbout(dataset)) Warn(path_ + ": " + doubt);
  }

 private:
  void Open() {
    if (arrays_.empty()) arrays_ = OpenData(file_, chosen_);
  }

  Column FeatureColumn(const std::string& name, const Array& array) const {
    Require(format_ != Format::kTokens,
            "%s could be a file of tokens, and the workload takes none. %s", path_, kWhatIsRead);
    Column column{name, array, SampleShape(array), DType::kFloat32,
                  array.view.dtype == DType::kUInt8 ? 255.F : 1.F};
    column.is_features = true;
    return column;
  }

  void RequireTokens(const std::string& stored, const Array& array, std::int64_t vocabulary,
                     std::int64_t filler) const {
    RequireAll(
        "token", stored, array,
        [=](double token) {
          return IsIndex(token, vocabulary) || token == static_cast<double>(filler);
        },
        absl::StrFormat("with a vocabulary of %d, tokens are whole numbers from 0 to %d",
                        vocabulary, vocabulary - 1));
  }

  void RequireOneEach(const char* noun, const std::string& stored, const Array& array) const {
    Require(SampleShape(array).elements() == 1,
            "%s: \"%s\" is %s, and must hold one %s for each sample%s", path_, stored,
            array.view.shape.ToString(), noun,
            std::string_view(noun) == "label" ? ", or a single 1 among zeros" : "");
  }

  template <typename Test>
  void RequireAll(const char* noun, const std::string& stored, const Array& array, Test valid,
                  const std::string& rule) const {
    const std::int64_t count = array.view.shape.elements();
    for (std::int64_t i = 0; i < count; ++i) {
      const double value =
          ElementAt(array.view.data, array.view.dtype, static_cast<std::size_t>(i));
      if (valid(value)) continue;
      Reject("%s: %s %s of sample %d in \"%s\" is out of range: %s", path_, noun, NumberText(value),
             i / SampleShape(array).elements(), stored, rule);
    }
  }

  // Adds the input's column to each split, and returns the shape of a sample.
  Shape Add(const std::string& input, MakeColumn make) {
    Open();
    const std::optional<std::string> train = names_.Find(input, Part::kTrain);
    if (!train) RefuseMissing(input);
    Append(dataset.train, *train, make);
    Require(dataset.train.samples() > 0, "%s: \"%s\" is empty", path_, *train);
    AddHeldOut(dataset.test, Part::kTest, input, make);
    try {
      AddHeldOut(dataset.validation, Part::kValidation, input, make);
    } catch (const Error& error) {  // Training needs none.
      why_left_out_.emplace_back(error.what());
      dataset.validation = {};
    }
    return dataset.train.columns.back().sample;
  }

  // A split that lacks any input is left out, as a test set without labels is.
  void AddHeldOut(Split& split, Part part, const std::string& input, MakeColumn make) {
    const Column& trained = dataset.train.columns.back();
    const std::optional<std::string> stored = names_.Find(input, part);
    if (!stored && !split.columns.empty()) {
      why_left_out_.push_back(absl::StrFormat("There is no \"%s\" to go with \"%s\"",
                                              NameInPart(input, part), split.columns[0].stored));
      split = {};
    }
    if (!stored || split.columns.size() + 1 != dataset.train.columns.size()) return;
    const Shape sample = Append(split, *stored, make);
    Require(sample == trained.sample, "%s: a sample of \"%s\" is %s, and one of \"%s\" is %s",
            path_, trained.stored, trained.sample.ToString(), *stored, sample.ToString());
  }

  Shape Append(Split& split, const std::string& stored, MakeColumn make) {
    if (!loaded_->arrays.contains(stored)) loaded_->arrays[stored] = arrays_.at(stored)();
    const Array& array = loaded_->arrays.at(stored);
    Require(array.view.shape.rank() > 0,
            "%s: \"%s\" is a single value, and needs samples along its first axis", path_, stored);
    Require(SampleShape(array).elements() > 0, "%s: \"%s\" is empty", path_, stored);
    const Column* first = split.columns.empty() ? nullptr : split.columns.data();
    if (first != nullptr && array.view.shape[0] != first->array.view.shape[0]) {
      Reject("%s: \"%s\" has %d samples, and \"%s\" has %d", path_, stored, array.view.shape[0],
             first->stored, first->array.view.shape[0]);
    }
    Column column = make(stored, array);
    column.stored = stored;
    if (column.filler == kIgnoredLabel) {  // The targets of the tokens just before them.
      const Column& tokens = split.columns.back();
      Require(array.view.shape == tokens.array.view.shape,
              "%s: \"%s\" needs a target for each token of \"%s\", which is %s", path_, stored,
              tokens.stored, tokens.array.view.shape.ToString());
    }
    return split.columns.emplace_back(std::move(column)).sample;
  }

  [[noreturn]] void RefuseMissing(const std::string& name) const {
    Require(format_ != Format::kNpy,
            "%s is a single array, and the workload needs \"%s\" too. Name a folder with a .npy "
            "file for each input, or a .npz file",
            path_, name);
    Require(format_ != Format::kText || name != "y",
            "%s has no column named label, target or y. Name the one to learn with --map y=NAME, "
            "or by its number if there is no header",
            path_);
    Reject("%s has no tensor \"%s\"; it has %s. Say which to use with --map %s=NAME", path_, name,
           Listed(arrays_), name);
  }

  std::string path_;
  std::string channels_;
  NameMap chosen_;
  std::string file_ = Rereadable(path_);
  Format format_ = FormatOf(file_);
  std::shared_ptr<LoadedData> loaded_ = LoadedFrom(path_);
  Arrays& arrays_ = loaded_->readers;
  ArrayNames names_{path_, arrays_, chosen_};
  std::vector<std::string> why_left_out_;
  bool warned_of_channels_ = false;
};

}  // namespace

std::unique_ptr<Provider> Provider::FromFile(const std::string& path, const std::string& channels,
                                             const NameMap& names) {
  return std::make_unique<FileProvider>(path, channels, names);
}

}  // namespace stepgraph::cli
