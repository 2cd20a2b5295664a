#include "core/recorder.hpp"

#include "base/format.hpp"

namespace ranvier::detail {
namespace {

thread_local Recorder* innermost_recorder = nullptr;

}  // namespace

Recorder* current_recorder() noexcept { return innermost_recorder; }

RecorderScope::RecorderScope(Recorder* recorder) noexcept : outer_(std::exchange(innermost_recorder, recorder)) {}

RecorderScope::~RecorderScope() { innermost_recorder = outer_; }

Recorder& needed_recorder() {
  require(innermost_recorder != nullptr,
          "a traced tensor or an open size was used after its trace, or on another thread");
  return *innermost_recorder;
}

}  // namespace ranvier::detail
