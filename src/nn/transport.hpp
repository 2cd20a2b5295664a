// The seam between data parallelism and whatever carries its bytes. src/mpi implements it, in a library of its own that
// needs no symbol of ours, so that it serves the shared library, the static one and the Python package alike.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ranvier::detail {

using Bytes = std::span<std::byte>;

/// Every rank makes the same calls in the same order. Each call returns when this rank's part in it is done.
class Transport {
 public:
  using Notes = std::vector<std::string>;
  static constexpr std::size_t longest_note = 200;

  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  virtual int rank() const noexcept = 0;
  virtual int size() const noexcept = 0;
  /// Whether a thread of ours may make the calls below.
  virtual bool allows_threads() const noexcept = 0;

  /// Waits for all ranks, without keeping a core busy, and returns each one's note. Throws if one has left the job.
  virtual Notes meet(std::string_view note) = 0;

  // These start with a meeting, and move data only if all its notes are the same. No rank can leave in between.

  /// Sends `out[r]` to each other rank r, and fills `in[r]` with what that sends here.
  virtual Notes exchange(std::string_view note, std::span<const Bytes> out, std::span<const Bytes> in) = 0;
  virtual Notes broadcast(std::string_view note, Bytes bytes, int root) = 0;
};

}  // namespace ranvier::detail
