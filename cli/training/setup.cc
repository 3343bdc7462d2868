#include "stepgraph/internal/cli/setup.h"

#include <absl/strings/str_join.h>

#include "registry.h"
#include "stepgraph/internal/cli/console.h"
#include "stepgraph/internal/cli/parse.h"

namespace stepgraph::cli {
namespace {

std::map<std::string, std::string> SplitSettings(const char* flag,
                                                 const std::vector<std::string>& settings) {
  std::map<std::string, std::string> given;
  for (const std::string& setting : settings) {
    const std::size_t equals = setting.find('=');
    Require(equals != std::string::npos, "%s takes NAME=VALUE, not \"%s\"", flag, setting);
    given[setting.substr(0, equals)] = setting.substr(equals + 1);
  }
  return given;
}

const std::string* Given(const internal::SetupState& state, const std::string& name) {
  const auto found = state.given.find(name);
  return found != state.given.end() ? &found->second : nullptr;
}

void RequireKnownSettings(const internal::SetupState& state, const std::string& workload) {
  for (const auto& [name, value] : state.given) {
    Require(state.settings.contains(name), "--set %s: %s has no such option; it has %s", name,
            workload,
            state.settings.empty()
                ? "none"
                : absl::StrJoin(state.settings, ", ",
                                [](std::string* out, const auto& entry) { *out += entry.first; }));
  }
}

}  // namespace

Model::Model(const Flags& flags, Device device)
    : setup{.parameters = Parameters(device, flags.seed.value_or(0)),
            .given = SplitSettings("--set", flags.settings)} {
  const Registered& registered = FindWorkload(flags.workload);
  setup.provider = flags.data.empty() ? Provider::Generating(flags.seed.value_or(0), flags.batch)
                                      : Provider::FromFile(flags.data, flags.channels,
                                                           SplitSettings("--map", flags.mapped));
  Setup view(setup);
  workload = registered.factory(view);
  RequireKnownSettings(setup, flags.workload);
  Require(flags.data.empty() || !dataset().train.columns.empty(), "--data: %s takes no data",
          flags.workload);
  Require(flags.mapped.empty() || !flags.data.empty(), "--map needs --data");
  setup.provider->Finish();
}

Device Setup::device() const { return state_.parameters.device(); }
Parameters& Setup::parameters() { return state_.parameters; }

std::int64_t Setup::Integer(const std::string& name, std::int64_t usual, std::int64_t least,
                            std::int64_t most) {
  const std::string* given = Given(state_, name);
  const std::int64_t value =
      given != nullptr ? ParseInteger("--set " + name, *given, least, most) : usual;
  state_.settings[name] = std::to_string(value);
  return value;
}

double Setup::Real(const std::string& name, double usual, double least, double most) {
  const std::string* given = Given(state_, name);
  const double value = given != nullptr ? ParseReal("--set " + name, *given, least, most) : usual;
  state_.settings[name] = NumberText(value);
  return value;
}

std::vector<std::int64_t> Setup::Sizes(const std::string& name,
                                       const std::vector<std::int64_t>& usual) {
  const std::string* given = Given(state_, name);
  std::vector<std::int64_t> sizes = given != nullptr ? ParseSizes("--set " + name, *given) : usual;
  state_.settings[name] = absl::StrJoin(sizes, ",");
  return sizes;
}

Shape Setup::Features(const std::string& name, const Shape& generated) {
  return state_.provider->Features(name, generated);
}

Shape Setup::Images(const std::string& name, const Shape& generated) {
  Require(generated.rank() == 3, "the images \"%s\" need a height, a width and channels", name);
  return state_.provider->Images(name, generated);
}

void Setup::Targets(const std::string& name, double least, double most) {
  Require(least <= most, "the targets \"%s\" have an empty range", name);
  state_.provider->Targets(name, least, most);
}

void Setup::Tokens(const std::string& inputs, const std::string& targets, std::int64_t vocabulary,
                   std::int64_t context) {
  Require(vocabulary > 0 && context > 0, "the tokens \"%s\" need a vocabulary and a context",
          inputs);
  state_.provider->Tokens(inputs, targets, vocabulary, context);
}

void Setup::Labels(const std::string& name, std::int64_t classes) {
  Require(classes > 0, "the labels \"%s\" need at least one class", name);
  state_.provider->Labels(name, classes);
}

}  // namespace stepgraph::cli
