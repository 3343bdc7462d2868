// Feeds libFuzzer's input to the parser that STEPGRAPH_FUZZ names. Only an Error may come of it.

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "stepgraph/engine/error.h"
#include "stepgraph/internal/cli/checkpoint.h"
#include "stepgraph/internal/cli/loader.h"
#include "stepgraph/internal/cli/parse.h"
#include "stepgraph/internal/cli/provider.h"
#include "stepgraph/internal/kernel_symbol.h"
#include "stepgraph/internal/profiling.h"
#include "stepgraph/internal/sweep.h"

namespace stepgraph {
namespace {

namespace fs = std::filesystem;
using cli::Provider;

void Try(FunctionRef<void()> parse) {
  try {
    parse();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer.
  }
}

// In the current folder.
std::string Write(const fs::path& name, std::string_view bytes) {
  std::ofstream(name, std::ios::binary) << bytes;
  return name;
}

void Load(const std::string& path, FunctionRef<void(Provider&)> ask) {
  Try([&] {
    const auto provider = Provider::FromFile(path, "auto");
    ask(*provider);
    provider->Finish();
    cli::Loader loader(provider->dataset.train,
                       {.batch = 3, .shuffle_seed = 1, .rank = 1, .ranks = 2});
    loader.Load(0);
    loader.Load(loader.batches_per_epoch() - 1);
  });
}

void LoadTokens(const std::string& path) {
  Load(path, [](Provider& data) { data.Tokens("x", "y", 200, 8); });
}

void LoadArrays(const std::string& path) {
  Load(path, [](Provider& data) { data.Features("x", {}); });
  Load(path, [](Provider& data) {
    data.Images("x", {});
    data.Labels("y", 10);
  });
  Load(path, [](Provider& data) {
    data.Features("x", {});
    data.Targets("y", -9, 9);
  });
  LoadTokens(path);
}

void ParseSafetensors(const std::string& bytes) {
  const std::string path = Write("data.safetensors", bytes);
  LoadArrays(path);
  Try([&] { cli::Checkpoint(path).RequireSettings({{"workload", "mlp"}}, {{"lr", "1"}}); });
}

void ParseIdx(const std::string& bytes) {
  fs::create_directory("idx");
  Write("idx/train-images-idx3-ubyte", bytes);
  Write("idx/train-labels-idx1-ubyte", {"\0\0\x08\x01\0\0\0\x02\x01\x00", 10});
  LoadArrays("idx");
}

void ParseReport(const std::string& bytes) {
  const SavedReport report{"the report", bytes};
  Try([&] { ToHtml(report); });
  Try([&] { SweepText(report); });
  Try([&] { Compare(report, report); });
}

void ParseWords(const std::string& text) {
  Try([&] { cli::ParseInteger("a flag", text, 1, cli::kMaxSize); });
  Try([&] { cli::ParseReal("a flag", text, 0, 1e30); });
  Try([&] { cli::ParseSizes("a flag", text); });
  Try([&] { internal::ParseStepRange("a flag", text); });
  internal::ParseKernelSymbol(text.c_str());
}

const std::map<std::string, void (*)(const std::string&)> kParsers = {
    {"safetensors", ParseSafetensors},
    {"npy", [](const std::string& bytes) { LoadArrays(Write("x.npy", bytes)); }},
    {"npz", [](const std::string& bytes) { LoadArrays(Write("data.npz", bytes)); }},
    {"idx", ParseIdx},
    {"text", [](const std::string& bytes) { LoadTokens(Write("text", bytes)); }},
    {"table", [](const std::string& bytes) { LoadArrays(Write("table", bytes)); }},
    {"tokens", [](const std::string& bytes) { LoadTokens(Write("train.bin", bytes)); }},
    {"report", ParseReport},
    {"words", ParseWords}};

}  // namespace
}  // namespace stepgraph

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const auto parse = stepgraph::kParsers.at(std::getenv("STEPGRAPH_FUZZ"));
  parse({data, size});
  return 0;
}
