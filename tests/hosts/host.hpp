// What a host does with the library, and the processes to do it in.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "core/sanitizers.hpp"
#include "core/support.hpp"

namespace ranvier::test {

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
