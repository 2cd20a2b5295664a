// What the layers share. `layer` is the name with which an error begins.
#pragma once

#include <ranvier/tensor.hpp>
#include <string_view>

#include "base/format.hpp"

namespace ranvier::detail {

void require_count(std::string_view layer, std::string_view name, std::int64_t value);
void require_fraction(std::string_view layer, std::string_view name, double value);
void require_present(std::string_view layer, std::string_view name, const Tensor& tensor);

/// Whether a size, which in a trace may be open, can be the expected one.
inline bool size_can_be(std::int64_t size, std::int64_t expected) {
  return size < 0 || expected < 0 || size == expected;
}
bool shape_can_be(const Dims& shape, const Dims& expected);

/// Uniform within ±1 / √fan, which is how most of PyTorch's parameters start.
Tensor initial_parameter(const Dims& shape, std::int64_t fan, Layout layout = Layout::contiguous);

/// Itself if it has the type already, or is absent.
Tensor as_type(const Tensor& tensor, DType dtype);

/// Dropout from the generator.
Tensor dropped_out(const Tensor& input, double probability);

}  // namespace ranvier::detail
