#include "gpu/runtime/shared_library.hpp"

#include <dlfcn.h>

#include "base/format.hpp"

namespace ranvier::detail::gpu {

SharedLibrary::SharedLibrary(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    name_ = name;
    handle_ = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (handle_) return;
    if (failure_.empty()) failure_ = dlerror();  // NOLINT(concurrency-mt-unsafe): it is per thread.
  }
}

std::optional<SharedLibrary> SharedLibrary::process_if_it_has(const char* function) {
  SharedLibrary process(std::initializer_list<const char*>{});
  process.name_ = "the program";
  process.handle_ = dlopen(nullptr, RTLD_NOW);
  return process && dlsym(process.handle_, function) ? std::optional(process) : std::nullopt;
}

void* SharedLibrary::symbol(const char* name) const {
  if (!handle_) fail(ErrorCode::unsupported, "engine: {}", failure_);
  void* found = dlsym(handle_, name);
  if (!found) fail(ErrorCode::unsupported, "engine: {} is too old, and has no {}", name_, name);
  return found;
}

}  // namespace ranvier::detail::gpu
