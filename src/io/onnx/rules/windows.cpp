#include "io/onnx/rules/windows.hpp"

#include <algorithm>

#include "io/onnx/tensors.hpp"

namespace ranvier::detail::onnx {
namespace {

Dims per_axis(const Context& node, std::string_view name, int count, Index least) {
  const Dims values = dims_of(node.integers(name));
  if (values.empty()) return Dims::filled(count, least);
  require(values.size() == count, "attribute '{}' is {}, but must have {} values", name, values, count);
  require(std::ranges::min(values) >= least, "attribute '{}' is {}, but must be at least {}", name, values, least);
  return values;
}

}  // namespace

Windows::Windows(const Context& node, const Dims& kernel_shape)
    : rule(node.text("auto_pad", "").empty()
               ? Padding::given
               : static_cast<Padding>(node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}))),
      kernel(kernel_shape),
      stride(per_axis(node, "strides", kernel.size(), 1)),
      dilation(per_axis(node, "dilations", kernel.size(), 1)) {
  const int axes = kernel.size();
  if (axes > 3) fail(ErrorCode::unsupported, "it has {} spatial axes, but Ranvier takes up to 3", axes);
  const Dims pads = rule == Padding::given ? per_axis(node, "pads", 2 * axes, 0) : Dims::filled(2 * axes, 0);
  before = part_of(pads, 0, axes);
  after = part_of(pads, axes, 2 * axes);
}

void Windows::share(int axis, Size total) {
  const Size extra = maximum(total, Size(0));
  before[axis] = (rule == Padding::same_upper ? extra : extra + 1) / 2;
  after[axis] = total - before[axis];
}

void Windows::pad_to_same(const Dims& input) {
  require(input.size() == kernel.size() + 2, "a kernel of {} axes does not suit an input of {}", kernel.size(),
          input.size());
  for (int axis = 0; is_same() && axis < kernel.size(); ++axis) {
    // How much of the input there is from the start of the last window.
    const Size rest = stride[axis] == 1 || kernel[axis] == 1 ? Size(1) : (Size(input[axis + 2]) - 1) % stride[axis] + 1;
    share(axis, maximum(span(axis) - rest, Size(0)));
  }
}

Conv conv_options(Context& node, const Tensor& input, const Tensor& weight) {
  Windows windows(node, part_of(weight.shape(), 2, weight.rank()));
  Conv options{.stride = windows.stride, .dilation = windows.dilation, .groups = node.integer("group", 1)};
  windows.pad_to_same(input.shape());
  if (windows.rule == Windows::Padding::same_upper && has_token(windows.after)) {
    options.same_padding = true;
    return options;
  }
  options.padding = windows.before;
  if (windows.after != windows.before) options.padding_end = windows.after;
  return options;
}

AvgPool avg_pool_options(Context& node, const Tensor& input) {
  Windows windows(node, dims_of(node.integers("kernel_shape")));
  windows.pad_to_same(input.shape());
  return {.kernel = windows.kernel,
          .stride = windows.stride,
          .padding = windows.before,
          .dilation = windows.dilation,
          .padding_end = windows.after == windows.before ? Dims() : windows.after,
          .ceil_mode = node.flag("ceil_mode"),
          .count_padding = node.flag("count_include_pad")};
}

}  // namespace ranvier::detail::onnx
