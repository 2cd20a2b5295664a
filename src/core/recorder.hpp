// The seam through which calls are recorded instead of run.
#pragma once

#include <ranvier/op.hpp>
#include <utility>
#include <vector>

#include "core/storage.hpp"
#include "core/view.hpp"

namespace ranvier::detail {

class Recorder {
 public:
  Recorder() = default;
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  virtual ~Recorder() = default;

  virtual std::vector<Tensor> record(const Op& op, TensorList inputs) = 0;
  virtual Tensor record(const View& view, const Tensor& input) = 0;
  /// The product of the sizes, some of which are open.
  virtual Index element_count(const Dims& shape) = 0;
  /// Whether it made this traced tensor.
  virtual bool owns(const Tensor& tensor) const = 0;
  /// Whether a recorded call has taken this real tensor, or a view of it.
  virtual bool has_met(const Tensor& tensor) const = 0;
  /// Whether a new tensor may be written by later calls, so that each run has to make its own.
  virtual bool records_writes() const = 0;
};

/// This thread's, or null.
Recorder* current_recorder() noexcept;

/// Makes a recorder current on this thread. With null, calls run as usual inside a trace.
class RecorderScope {
 public:
  explicit RecorderScope(Recorder* recorder) noexcept;
  ~RecorderScope();
  RecorderScope(const RecorderScope&) = delete;
  RecorderScope& operator=(const RecorderScope&) = delete;

 private:
  Recorder* outer_;
};

/// The current recorder, for a call that involves a traced tensor or an open size. Throws if there is none.
Recorder& needed_recorder();

}  // namespace ranvier::detail
