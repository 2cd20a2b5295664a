// The engine that these tests run on.
//
//   RANVIER_TEST_ENGINE=cuda   instead of opencl
//   RANVIER_REQUIRE_GPU=1      to have no device is a failure, and not a reason to skip
#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <ranvier/engine.hpp>

namespace ranvier::gpu_tests {

double setting(const char* name, double otherwise);

Engine new_engine(GpuOptions options = {});

class GpuTest : public testing::Test {
 public:
  void SetUp() override;
  /// All tests share it, and so its kernels.
  static const Engine& engine();
};

}  // namespace ranvier::gpu_tests
