#include "document.h"

#include <absl/strings/str_join.h>

#include <cmath>
#include <map>

namespace stepgraph::internal {
namespace {

// Decodes UTF-16 that starts with a byte-order mark, as some Windows tools save text.
std::u16string Utf16(std::string_view bytes) {
  const std::size_t high = bytes[0] == '\xFF' ? 1 : 0;
  std::u16string units;
  for (std::size_t i = 2; i + 1 < bytes.size(); i += 2) {
    const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(bytes[i + at]); };
    units += static_cast<char16_t>(byte(high) * 256 + byte(1 - high));
  }
  return units;
}

}  // namespace

Json Heading(const DeviceInfo& device, const RunInfo& run) {
  return {{"schema", kSchema},
          {"name", run.name},
          {"environment", Environment(device, run.threads)},
          {"settings", run.settings},
          {"wall_s", run.wall_s},
          {"metrics", run.metrics}};
}

std::string Dump(const Json& report) {
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

Json Parse(const SavedReport& report) {
  constexpr int kMaxDepth = 32;

  const auto shallow = [&](int depth, Json::parse_event_t /*event*/, const Json& /*parsed*/) {
    Require(depth <= kMaxDepth, "%s is not a stepgraph report: it is nested too deeply",
            report.name);
    return true;
  };
  const auto parse = [&](const auto& text) {
    return Json::parse(text, shallow, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  };
  const bool wide = report.json.starts_with("\xFF\xFE") || report.json.starts_with("\xFE\xFF");
  Json json = RejectIfDamaged(
      report.name, [&] { return wide ? parse(Utf16(report.json)) : parse(report.json); });
  const Json& schema = At(json, "schema");
  Require(schema.is_number() && schema >= 1, "%s is not a stepgraph report: it has no schema",
          report.name);
  Require(schema <= kSchema,
          "%s has schema %s, and this program reads up to %d: use a newer stepgraph", report.name,
          schema.dump(), kSchema);
  Require(At(json, "shapes").is_array() || At(json, "points").is_array(),
          "%s is not a stepgraph report: it has no shapes or points", report.name);
  return json;
}

const Json& At(const Json& object, const std::string& name) {
  static const Json kNull;
  const auto found = object.find(name);
  return found != object.end() ? *found : kNull;
}

double Number(const Json& value) { return value.is_null() ? NAN : value.get<double>(); }

std::string Text(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  return value.is_number() ? absl::StrFormat("%.12g", Number(value)) : value.dump();
}

std::string KernelChanges(const Json& before, const Json& after) {
  std::map<std::string, double> changes;
  for (const auto& [name, count] : At(after, "kernels").items()) changes[name] += Number(count);
  for (const auto& [name, count] : At(before, "kernels").items()) changes[name] -= Number(count);
  std::vector<std::string> parts;
  for (const auto& [name, change] : changes) {
    if (change != 0) {
      parts.push_back(
          absl::StrFormat("%.0f %s %s", std::abs(change), change > 0 ? "more" : "fewer", name));
    }
  }
  return absl::StrJoin(parts, ", ");
}

}  // namespace stepgraph::internal
