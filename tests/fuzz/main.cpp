// libFuzzer's entry points. It passes over a flag with two dashes, so `--harness=NAME` is ours.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <limits>
#include <ranvier/stream.hpp>
#include <span>

#include "fuzz/harness.hpp"

namespace ranvier::fuzz {
namespace {

namespace fs = std::filesystem;

struct Harness {
  std::string_view flag;
  void (*run)(std::string_view input);
};
constexpr std::array<Harness, 6> harnesses{{{"--harness=onnx", read_onnx},
                                            {"--harness=safetensors", read_safetensors},
                                            {"--harness=npy", read_npy},
                                            {"--harness=batch", read_batch},
                                            {"--harness=log", read_log},
                                            {"--harness=ops", call_op}}};
const Harness* chosen = nullptr;

const fs::path& own_folder() {
  static const fs::path folder = fs::temp_directory_path() / ("ranvier-fuzz-" + std::to_string(getpid()));
  return folder;
}

void choose(std::span<char*> arguments) {
  for (const Harness& harness : harnesses) {
    if (std::ranges::count(arguments, harness.flag) != 0) chosen = &harness;
  }
  if (!chosen) {
    std::cerr << "fuzz: name a harness, as in --harness=onnx\n";
    std::exit(2);
  }
  fs::create_directory(own_folder());
  std::atexit([] { fs::remove_all(own_folder()); });
}

void run_chosen(std::string_view input) {
  // The limit is small so that whatever fits in it is quick to compute.
  static const Engine engine = Engine::cpu({.threads = 1, .memory_limit = 4 << 20, .log = [](auto...) {}});
  const StreamScope scope(Stream::default_for(engine));
  const fs::path outside = fs::current_path();
  fs::current_path(own_folder());
  is_taken([&] { chosen->run(input); });
  fs::current_path(outside);
  // The sanitizer sees a use after free only if the memory has gone back to it.
  engine.release_cached_memory();
}

std::size_t mutate(std::span<std::uint8_t> room, std::size_t size, unsigned seed) {
  const std::string changed = mutate_protobuf({reinterpret_cast<const char*>(room.data()), size}, seed);
  if (changed.size() > room.size()) return size;
  std::ranges::copy(changed, room.begin());
  return changed.size();
}

}  // namespace

bool is_taken(detail::FunctionRef<void()> work) {
  try {
    work();
    return true;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::internal) throw;
    return false;
  }
}

void write_file(const std::string& name, std::string_view contents) {
  fs::remove(name);  // Some file systems write a file to the disk if it was truncated.
  std::ofstream file(name, std::ios::binary);
  file.exceptions(std::ios::failbit | std::ios::badbit);
  file << contents << std::flush;
}

std::int64_t edgy_integer(std::uint8_t kind, std::uint8_t power) {
  if (kind % 4 < 2) return kind % 4 == 0 ? power % 12 - 3 : power;
  const std::uint64_t near = (std::uint64_t{1} << power % 64) + kind / 4 % 3 - 1;
  return static_cast<std::int64_t>(kind % 16 == 15 ? -near : near);
}

double edgy_real(std::uint8_t kind) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  constexpr std::array sizes{0.0, 1e-300, 1e-38, 1e-3, 0.5,  1.0,   2.0,      3.5,
                             3e4, 3e9,    1e15,  1e19, 3e38, 1e300, infinity, std::numeric_limits<double>::quiet_NaN()};
  return (kind < 192 ? 1 : -1) * sizes[kind % sizes.size()];
}

}  // namespace ranvier::fuzz

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

int LLVMFuzzerInitialize(int* count, char*** arguments) {
  ranvier::fuzz::choose({*arguments, static_cast<std::size_t>(*count)});
  return 0;
}

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  ranvier::fuzz::run_chosen({reinterpret_cast<const char*>(data), size});
  return 0;
}

/// Few changes to a model's bytes get past the lengths in it, so most are made to its fields.
std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t room, unsigned seed) {
  using namespace ranvier::fuzz;
  if (chosen->run != read_onnx || seed % 8 == 0) return LLVMFuzzerMutate(data, size, room);
  return mutate({data, room}, size, seed);
}
}
// NOLINTEND(readability-identifier-naming)
