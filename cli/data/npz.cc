#include <unzip.h>

#include <algorithm>
#include <array>

#include "stepgraph/internal/cli/source.h"
#include "stepgraph/internal/files.h"
#include "stepgraph/internal/require.h"

// A .npz file is a zip archive of .npy files.
namespace stepgraph::cli {
namespace {

using Archive = std::shared_ptr<void>;

constexpr std::size_t kMaxMembers = 65536;

struct Member {
  std::string name;  // For messages.
  unz64_file_pos position;
  std::uint64_t size;
  std::uint64_t stored;
};

Array Read(const Archive& archive, const Member& member) {
  Require(unzGoToFilePos64(archive.get(), &member.position) == UNZ_OK &&
              unzOpenCurrentFile(archive.get()) == UNZ_OK,
          "%s is damaged, or is compressed by another method than NumPy's", member.name);
  Array array = ReadNpy(member.name, member.size, member.stored, [&](void* to, std::size_t bytes) {
    constexpr std::size_t kMostAtOnce = 1 << 30;
    for (std::size_t done = 0; done < bytes;) {
      const int read =
          unzReadCurrentFile(archive.get(), static_cast<std::byte*>(to) + done,
                             static_cast<unsigned>(std::min(bytes - done, kMostAtOnce)));
      Require(read > 0, "%s is damaged: it cannot be decompressed", member.name);
      done += static_cast<std::size_t>(read);
    }
  });
  Require(unzCloseCurrentFile(archive.get()) == UNZ_OK, "%s is damaged: its checksum is wrong",
          member.name);
  return array;
}

}  // namespace

Arrays OpenNpz(const std::filesystem::path& path) {
  const stepgraph::internal::InputFile file(path);
  unzFile opened = unzOpen64(path.c_str());
  Require(opened != nullptr, "%s is truncated, damaged or empty: its zip directory cannot be read",
          file.name());
  const Archive archive(opened, unzClose);
  Arrays arrays;
  int status = unzGoToFirstFile(opened);
  for (std::size_t count = 1; status == UNZ_OK; status = unzGoToNextFile(opened), ++count) {
    Require(count <= kMaxMembers, "%s has over %d members", file.name(), kMaxMembers);
    std::array<char, 1024> text{};
    unz_file_info64 info{};
    unz64_file_pos position{};
    status = unzGetCurrentFileInfo64(opened, &info, text.data(), text.size() - 1, nullptr, 0,
                                     nullptr, 0);
    if (status != UNZ_OK || unzGetFilePos64(opened, &position) != UNZ_OK) break;
    const std::filesystem::path inner = text.data();
    Require(inner.filename() != "data.pkl",
            "%s is a PyTorch pickle, which cannot be read safely. Save it as safetensors",
            file.name());
    if (inner.extension() != ".npy" || inner.filename().string().starts_with("._")) continue;
    const Member member{file.name() + ": " + inner.string(), position, info.uncompressed_size,
                        std::min<std::uint64_t>(info.compressed_size, file.size())};
    const bool is_new =
        arrays
            .try_emplace(inner.stem().string(), [archive, member] { return Read(archive, member); })
            .second;
    Require(is_new, "%s is ambiguous: it has two members named %s", file.name(),
            inner.filename().string());
  }
  Require(status == UNZ_END_OF_LIST_OF_FILE, "%s is damaged: its zip directory cannot be read",
          file.name());
  Require(!arrays.empty(), "%s is a zip archive with no .npy file in it. %s", file.name(),
          kWhatIsRead);
  return arrays;
}

}  // namespace stepgraph::cli
