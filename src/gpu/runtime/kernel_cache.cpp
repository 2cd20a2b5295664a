#include "gpu/runtime/kernel_cache.hpp"

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <random>

#include "base/format.hpp"
#include "base/text.hpp"
#include "gpu/runtime/kernel_files.hpp"

namespace ranvier::detail::gpu {
namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

/// FNV-1a of 128 bits.
std::string digest_of(std::string_view bytes) {
  __extension__ using Wide = unsigned __int128;
  Wide hash = Wide{0x6c62272e07bb0142} << 64 | 0x62b821756295c58d;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * (Wide{1} << 88 | 0x13b);
  return formatted("{:016x}{:016x}", static_cast<std::uint64_t>(hash >> 64), static_cast<std::uint64_t>(hash));
}

std::string header_for(std::string_view key, std::string_view binary) {
  return formatted("ranvier kernel {} {}\n", key, digest_of(binary));
}

std::string default_folder() {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  if (const char* chosen = std::getenv("RANVIER_CACHE_DIR")) return chosen;
  if (const char* caches = std::getenv("XDG_CACHE_HOME"); caches && *caches)
    return formatted("{}/ranvier/kernels", caches);
  const char* home = std::getenv("HOME");
  // NOLINTEND(concurrency-mt-unsafe)
  return home && *home ? formatted("{}/.cache/ranvier/kernels", home) : "";
}

std::string read_whole(const std::string& path) {
  std::string bytes;
  const File file(std::fopen(path.c_str(), "rb"), std::fclose);
  constexpr std::size_t step = 1 << 16;
  for (std::size_t got = step; file && got == step;) {
    bytes.resize(bytes.size() + step);
    got = std::fread(&bytes[bytes.size() - step], 1, step, file.get());
    bytes.resize(bytes.size() - step + got);
  }
  return bytes;
}

/// Other processes see the old file or the new, whole.
bool write_whole(const std::filesystem::path& path, std::string_view bytes) {
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  const std::string partial = formatted("{}.{:08x}.part", path.string(), std::random_device()());
  File file(std::fopen(partial.c_str(), "wbx"), std::fclose);
  if (!file) return false;
  const bool written = std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size();
  if (std::fclose(file.release()) == 0 && written && std::rename(partial.c_str(), path.c_str()) == 0) return true;
  std::filesystem::remove(partial, error);
  return false;
}

}  // namespace

KernelCache::KernelCache(Driver& driver, const std::optional<std::string>& folder, Log log)
    : driver_(driver), folder_(folder ? *folder : default_folder()), log_(std::move(log)) {}

void* KernelCache::find(const std::string& entry) {
  std::unique_lock lock(mutex_);
  if (const auto found = kernels_.find(entry); found != kernels_.end()) return found->second.get();
  lock.unlock();
  Handle kernel = load_or_compile(with_includes(entry));
  lock.lock();
  return kernels_.try_emplace(entry, std::move(kernel)).first->second.get();
}

Handle KernelCache::load_or_compile(const std::string& source) {
  if (folder_.empty()) return driver_.compile(source, false).kernel;
  const std::string key = digest_of(driver_.facts().compiler + source);
  const std::string path = formatted("{}/{}.{}", folder_, key, driver_.facts().kind);
  const std::string stored = read_whole(path);
  const std::string_view binary = std::string_view(stored).substr(stored.find('\n') + 1);
  if (stored.starts_with(header_for(key, binary))) {
    if (Handle kernel = driver_.load(binary)) return kernel;
  }

  Driver::Compiled compiled = driver_.compile(source, true);
  if (!compiled.binary.empty() && !write_whole(path, header_for(key, compiled.binary) + compiled.binary)) {
    std::unique_lock lock(mutex_);
    const bool first = !std::exchange(warned_, true);
    lock.unlock();
    if (first) log_(LogLevel::warning, formatted("compiled kernels cannot be kept in {}", plain_text(folder_)));
  }
  return std::move(compiled.kernel);
}

}  // namespace ranvier::detail::gpu
