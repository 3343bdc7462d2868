#include "symbols.h"

#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <span>

namespace cuda_sim {
namespace {

template <typename T>
std::span<const T> Table(const char* file, std::size_t offset, std::size_t count) {
  return {reinterpret_cast<const T*>(file + offset), count};
}

// dladdr sees only exported symbols, and most kernels are not.
const char* MapThisProgram() {
  const int file = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
  void* bytes = mmap(nullptr, lseek(file, 0, SEEK_END), PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  return bytes != MAP_FAILED ? static_cast<const char*>(bytes) : nullptr;
}

}  // namespace

std::string SymbolOf(const void* function) {
  static const char* const file = MapThisProgram();
  if (file == nullptr) return "kernel";
  const auto address = reinterpret_cast<ElfW(Addr)>(function) - _r_debug.r_map->l_addr;
  const auto& header = Table<ElfW(Ehdr)>(file, 0, 1).front();
  const auto sections = Table<ElfW(Shdr)>(file, header.e_shoff, header.e_shnum);
  for (const auto& section : sections) {
    if (section.sh_type != SHT_SYMTAB) continue;
    for (const auto& symbol :
         Table<ElfW(Sym)>(file, section.sh_offset, section.sh_size / sizeof(ElfW(Sym)))) {
      if (symbol.st_value == address && ELF64_ST_TYPE(symbol.st_info) == STT_FUNC) {
        return file + sections[section.sh_link].sh_offset + symbol.st_name;
      }
    }
  }
  return "kernel";
}

}  // namespace cuda_sim
