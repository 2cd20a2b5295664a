// Tensors as text.
#include <algorithm>
#include <ostream>
#include <ranvier/tensor.hpp>

#include "base/element.hpp"
#include "base/format.hpp"
#include "base/shape.hpp"
#include "core/storage.hpp"

namespace ranvier {
namespace {

using detail::Index;

/// A tensor with more elements than this shows only `edge_items` at each end of each axis.
constexpr Index most_in_full = 1000;
constexpr Index edge_items = 3;

class Printer {
 public:
  explicit Printer(const Tensor& tensor)
      : spec_(tensor.spec()), data_(tensor.data<const void>()), abridged_(tensor.element_count() > most_in_full) {}

  std::string print() {
    block(0, 0);  // The first pass only finds the widest element.
    text_.clear();
    block(0, 0);
    return text_;
  }

 private:
  std::string element(Index offset) const {
    if (spec_.dtype == DType::i64) return std::to_string(static_cast<const std::int64_t*>(data_)[offset]);
    const double value = detail::load_element(data_, spec_.dtype, offset);
    if (spec_.dtype == DType::boolean) return value != 0 ? "true" : "false";
    return detail::formatted(detail::is_floating(spec_.dtype) ? "{:.6g}" : "{:.0f}", value);
  }

  void block(int axis, Index offset) {
    if (axis == spec_.rank()) {
      const std::string value = element(offset);
      width_ = std::max(width_, value.size());
      text_.append(width_ - value.size(), ' ').append(value);
      return;
    }
    const auto inner_axes = static_cast<std::size_t>(spec_.rank() - axis - 1);
    const std::string separator =
        inner_axes == 0 ? ", "
                        : ',' + std::string(inner_axes, '\n') + std::string(static_cast<std::size_t>(axis) + 1, ' ');
    const Index size = spec_.shape[axis];
    text_ += '[';
    for (Index i = 0; i < size; ++i) {
      if (i > 0) text_ += separator;
      if (abridged_ && i == edge_items && size > 2 * edge_items) {
        text_ += "..." + separator;
        i = size - edge_items;
      }
      block(axis + 1, offset + i * spec_.strides[axis]);
    }
    text_ += ']';
  }

  TensorSpec spec_;
  const void* data_;
  bool abridged_;
  std::size_t width_ = 0;
  std::string text_;
};

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return to_string(tensor.spec());
  if (detail::is_traced(tensor)) return to_string(tensor.spec()) + " traced";
  if (tensor.element_count() == 0) return to_string(tensor.spec()) + " []";
  const std::string place = detail::is_on_host(tensor) ? "" : " on " + std::string(tensor.engine().kind());
  return to_string(tensor.spec()) + place + (tensor.rank() > 1 ? '\n' : ' ') + Printer(detail::on_host(tensor)).print();
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) { return out << to_string(tensor); }

}  // namespace ranvier
