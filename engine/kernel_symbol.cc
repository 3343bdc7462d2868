#include "stepgraph/internal/kernel_symbol.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include <memory>
#include <string_view>

namespace stepgraph::internal {
namespace {

// Splits at each `separator` that is outside all brackets.
std::vector<std::string_view> SplitOutsideBrackets(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  int depth = 0;
  std::size_t start = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (depth == 0 && text[i] == separator) {
      parts.push_back(text.substr(start, i - start));
      start = i + 1;
    }
    if (std::string_view("(<[{").find(text[i]) != std::string_view::npos) ++depth;
    if (std::string_view(")>]}").find(text[i]) != std::string_view::npos) --depth;
  }
  parts.push_back(text.substr(start));
  return parts;
}

ArgumentType TypeOf(std::string_view type) {
  if (type.starts_with(' ')) type.remove_prefix(1);
  const auto among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, type) > 0;
  };
  if (type.ends_with('*') || type.ends_with("* restrict") || type.starts_with("stepgraph::Live<")) {
    return ArgumentType::kPointer;
  }
  if (among({"float", "double", "__half"})) return ArgumentType::kFloat;
  if (type == "__nv_bfloat16") return ArgumentType::kBFloat;
  if (among({"char", "signed char", "short", "int", "long", "long long"})) {
    return ArgumentType::kSigned;
  }
  if (type.starts_with("unsigned ") || type == "bool") return ArgumentType::kUnsigned;
  return ArgumentType::kOpaque;
}

}  // namespace

std::string ShortKernelName(const std::string& name) {
  constexpr std::size_t kLongest = 100;
  if (name.size() <= kLongest) return name;
  const auto checksum = static_cast<std::uint32_t>(std::hash<std::string>()(name));
  return absl::StrFormat("%s... #%08x", name.substr(0, kLongest - 13), checksum);
}

KernelSymbol ParseKernelSymbol(const char* symbol) {
  // nvcc puts a prefix before the mangled name of a kernel with internal linkage.
  const std::size_t mangled = std::string_view(symbol).find("_Z");
  if (mangled == std::string_view::npos) return {symbol, std::nullopt};
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(symbol + mangled, nullptr, nullptr, nullptr), std::free);
  if (!demangled) return {symbol, std::nullopt};

  const std::string text = absl::StrReplaceAll(demangled.get(), {{"(anonymous namespace)::", ""}});
  std::string_view list = SplitOutsideBrackets(text, '(').back();
  if (!list.ends_with(')') || list.size() == text.size()) return {text, std::nullopt};
  std::string_view name = std::string_view(text).substr(0, text.size() - list.size() - 1);
  name = SplitOutsideBrackets(name, ' ').back();  // Drops a template's return type.
  list.remove_suffix(1);

  std::vector<ArgumentType> parameters;
  if (!list.empty()) {
    for (const std::string_view type : SplitOutsideBrackets(list, ',')) {
      parameters.push_back(TypeOf(type));
    }
  }
  return {std::string(name), std::move(parameters)};
}

}  // namespace stepgraph::internal
