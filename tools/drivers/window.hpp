// What the drivers of convolution and pooling share.
#pragma once

#include <algorithm>
#include <ranvier/dims.hpp>

#include "bench/job.hpp"

namespace ranvier::tools {

/// Fills in the options that convolution and pooling share, as a user would write them: the padding at the end is left
/// out wherever that makes no difference to the size of the result.
template <class Options>
Options with_window(const Window& window, Options options) {
  options.stride = Dims(window.stride);
  options.padding = Dims(window.padding);
  options.dilation = Dims(window.dilation);
  Dims padding_end(window.padding_end);
  for (int axis = 0; axis < padding_end.size(); ++axis) {
    ++options.dilation[axis];
    padding_end[axis] =
        std::clamp(options.padding[axis], padding_end[axis], padding_end[axis] + options.stride[axis] - 1);
  }
  if (padding_end != options.padding) options.padding_end = padding_end;
  return options;
}

}  // namespace ranvier::tools
