// What a host does with the library, and the processes to do it in.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "core/support.hpp"

#if defined(__SANITIZE_THREAD__)
#define RANVIER_THREAD_SANITIZER 1
#elif defined(__SANITIZE_ADDRESS__)
#define RANVIER_ADDRESS_SANITIZER 1
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define RANVIER_THREAD_SANITIZER 1
#elif __has_feature(address_sanitizer)
#define RANVIER_ADDRESS_SANITIZER 1
#endif
#endif

namespace ranvier::test {

#ifdef RANVIER_THREAD_SANITIZER
constexpr bool thread_sanitizer = true;
#else
constexpr bool thread_sanitizer = false;
#endif
#ifdef RANVIER_ADDRESS_SANITIZER
constexpr bool address_sanitizer = true;
#else
constexpr bool address_sanitizer = false;
#endif

/// A hash of the tensors' shapes and of the bits of their values as f32.
std::uint64_t digest_of(TensorList tensors);

/// softmax(relu(x w)), for an f32 x of [n,32].
std::string onnx_model();

/// A primitive, a program and a leaf for threads to share. Nothing is planned or packed before its first run.
class Service {
 public:
  explicit Service(const Engine& engine);

  /// On an image of `size` by `size`. From 24 on, that is work for several threads.
  std::vector<Tensor> run_primitive(std::int64_t size) const;
  std::vector<Tensor> run_program(std::int64_t size) const;
  std::vector<Tensor> run_ops_and_gradients(std::int64_t size) const;
  /// The digest of all three.
  std::uint64_t run(std::int64_t size) const;

 private:
  Tensor image(std::int64_t size) const;

  Engine engine_;
  Tensor pixels_;
  Tensor leaf_;
  Primitive primitive_;
  Program program_;
};

/// Whether `body` returns true in a forked child, in good time.
testing::AssertionResult holds_in_a_child(const std::function<bool()>& body);

/// Expects `body` to return true in a process that has not used the library yet.
void expect_in_a_new_process(const std::function<bool()>& body);

}  // namespace ranvier::test
