// What the tests of the core share.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <functional>
#include <ranvier/ranvier.hpp>
#include <string_view>
#include <vector>

namespace ranvier::test {

using Floats = std::vector<float>;

/// Whether `action` throws an Error with this code, whose message contains `text`.
testing::AssertionResult throws(ErrorCode code, std::string_view text, const std::function<void()>& action);
inline testing::AssertionResult rejects(std::string_view text, const std::function<void()>& action) {
  return throws(ErrorCode::invalid_argument, text, action);
}

/// 0, 1, 2 and so on, in contiguous order.
Tensor counting(const Dims& shape, const Engine& engine = {});
/// Values from -1 to 1 that depend only on the shape.
Tensor noise(const Dims& shape, const Engine& engine = {});
inline Tensor loss_with_a_bad_label() { return cross_entropy(noise({1, 3}), Tensor::from_values({3}, {1})); }

/// How often any thread has called operator new.
std::size_t allocations_so_far();
/// Has operator new call `hook` first, on every thread, until this is given null. It may throw.
void before_each_allocation(void (*hook)());

}  // namespace ranvier::test
