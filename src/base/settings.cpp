#include "base/settings.hpp"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>

#include "base/format.hpp"
#include "base/platform.hpp"

namespace ranvier::detail {
namespace {

constexpr int most_threads = 4096;

/// A variable's value in lower case, without the white space that shell scripts saved on Windows leave around it.
std::string variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  std::string text = value ? value : "";
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  text.erase(0, text.find_first_not_of(" \t"));
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

bool switch_variable(const char* name) {
  const std::string text = variable(name);
  if (text == "1" || text == "true" || text == "on" || text == "yes") return true;
  require(text.empty() || text == "0" || text == "false" || text == "off" || text == "no",
          "{} is '{}', but must be 0 or 1", name, text);
  return false;
}

int threads_variable() {
  const std::string text = variable("RANVIER_NUM_THREADS");
  if (text.empty()) return 0;
  int threads = -1;
  const char* end = text.data() + text.size();
  require(std::from_chars(text.data(), end, threads).ptr == end && threads >= 0 && threads <= most_threads,
          "RANVIER_NUM_THREADS is '{}', but must be a whole number from 1 to {}, or 0 for all cores", text,
          most_threads);
  return threads;
}

}  // namespace

EngineOptions resolve_options(EngineOptions options) {
  require(options.threads >= 0 && options.threads <= most_threads,
          "engine: threads is {}, but must be from 1 to {}, or 0 for the default", options.threads, most_threads);
  require(!options.allocator.allocate == !options.allocator.deallocate,
          "engine: an allocator needs both allocate and deallocate");
  if (options.threads == 0) options.threads = threads_variable();
  if (options.threads == 0) options.threads = std::min(usable_cores(), most_threads);
  if (options.max_isa.empty()) options.max_isa = variable("RANVIER_MAX_ISA");
  if (!options.strict) options.strict = switch_variable("RANVIER_STRICT");
  if (!options.verbose) options.verbose = switch_variable("RANVIER_VERBOSE");
  if (!options.allocator.allocate) options.allocator = {allocate_pages, free_pages};
  if (!options.log) {
    options.log = [](LogLevel level, std::string_view line) {
      const std::string text = formatted("ranvier: {}{}\n", level == LogLevel::warning ? "warning: " : "", line);
      static_cast<void>(std::fwrite(text.data(), 1, text.size(), stderr));
    };
  }
  return options;
}

}  // namespace ranvier::detail
