// Batches of examples, epoch after epoch.
//
//   nn::Loader loader({images, labels}, {.batch_size = 64, .shuffle = true});
//   while (loader.epoch() < 10) train(loader.next());
#pragma once

#include <ranvier/export.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <ranvier/nn/module.hpp>
#include <span>
#include <vector>

namespace ranvier::detail {
struct LoaderState;
}

namespace ranvier::nn {

struct LoaderOptions {
  /// On each rank.
  std::int64_t batch_size = 1;
  /// Whether each epoch has its own order, which depends on the seed, the epoch and the number of examples alone.
  bool shuffle = false;
  std::int64_t seed = 0;
  /// Whether the examples that would make a short batch at the end of an epoch are left out.
  bool drop_last = false;
  /// Rank r gets the r-th of `rank_count` equal parts of the batch that one rank would get at that many times the size.
  /// A short batch that cannot be shared equally is filled up from the start of the epoch.
  int rank = 0;
  int rank_count = 1;
  /// How many batches a thread of the loader's makes ahead. With 0 there is no thread.
  int prefetch = 2;
};

/// One thread at a time may use it.
class RANVIER_API Loader {
 public:
  /// Makes a batch of these examples, in new tensors. It is called by one thread at a time and ahead of need, so what
  /// is random in it must come from its arguments, and not from `generator()`. Its current engine is a CPU's.
  using Source = std::function<std::vector<Tensor>(std::span<const std::int64_t> examples, std::int64_t epoch)>;

  /// Example i is index i along the first axis of each tensor. A batch keeps their layouts.
  explicit Loader(const std::vector<Tensor>& tensors, const LoaderOptions& options = {});
  Loader(std::int64_t example_count, Source source, const LoaderOptions& options = {});
  Loader(Loader&&) noexcept;
  Loader& operator=(Loader&&) noexcept;
  /// It stops, as below. The source's own thread may destroy it too.
  ~Loader();

  /// After an epoch's last batch comes the next one's first. What the source throws is thrown here, in that batch's
  /// turn, and the next call tries the batch again. If the current engine is a GPU's, the batch is copied there.
  std::vector<Tensor> next();

  /// That of the next batch, from 0.
  std::int64_t epoch() const;
  std::int64_t batches_per_epoch() const;

  /// Waits for the source to return, ends the thread, and drops what was made ahead; `next` starts it again. Whoever
  /// holds a lock that the source needs, such as an interpreter's, releases it around this and `next`.
  void stop();

  /// The seed, the epoch, the place in it and the number of examples. They are the same on all ranks.
  NamedTensors state() const;

 private:
  std::unique_ptr<detail::LoaderState> impl_;
};

}  // namespace ranvier::nn
