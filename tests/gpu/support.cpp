#include "gpu/support.hpp"

#include <cstdlib>
#include <ranvier/error.hpp>

namespace ranvier::gpu_tests {

double setting(const char* name, double otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stod(text) : otherwise;
}

Engine new_engine(GpuOptions options) {
  // PoCL would compile each kernel a second time, for the size of its grid.
  setenv("POCL_WORK_GROUP_SPECIALIZATION", "0", 0);
  const char* kind = std::getenv("RANVIER_TEST_ENGINE");
  const bool cuda = kind != nullptr && std::string_view(kind) == "cuda";
  return cuda ? Engine::cuda(std::move(options)) : Engine::opencl(std::move(options));
}

const Engine& GpuTest::engine() {
  static const Engine* const shared = new Engine(new_engine());
  return *shared;
}

void GpuTest::SetUp() {
  try {
    engine();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported || setting("RANVIER_REQUIRE_GPU", 0) != 0) throw;
    GTEST_SKIP() << error.what();
  }
}

}  // namespace ranvier::gpu_tests
