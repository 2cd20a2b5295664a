// Which examples make each batch, and a thread that makes batches ahead.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <ranvier/nn/loader.hpp>
#include <thread>

namespace ranvier::detail {

/// All that decides the batches to come. `example` counts what the ranks together have taken of the epoch's order.
struct BatchPosition {
  std::int64_t seed = 0;
  std::int64_t epoch = 0;
  std::int64_t example = 0;
  friend bool operator==(const BatchPosition&, const BatchPosition&) = default;
};

/// One thread at a time calls `make`.
class BatchMaker {
 public:
  BatchMaker(std::int64_t example_count, nn::Loader::Source source, const nn::LoaderOptions& options);

  std::int64_t batches_per_epoch() const;
  /// The start of the next epoch, if this one has no batch left there.
  BatchPosition settled(BatchPosition position) const;
  BatchPosition after(BatchPosition position) const;
  std::vector<Tensor> make(const BatchPosition& position);

 private:
  void shuffle(const BatchPosition& position);

  std::int64_t example_count_;
  nn::Loader::Source source_;
  nn::LoaderOptions options_;
  /// The examples of one batch on all the ranks.
  std::int64_t stride_ = 0;
  std::vector<std::int64_t> order_;
  /// The start of the epoch that `order_` is for.
  BatchPosition ordered_{.epoch = -1};
};

/// Makes the batches from a position on, until one fails.
class Prefetcher {
 public:
  Prefetcher(std::shared_ptr<BatchMaker> maker, const BatchPosition& start, std::size_t depth);
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher();

  /// Whether its next batch is that one. It never is after a failure, or in the child of a `fork`.
  bool is_at(const BatchPosition& position) const;
  std::vector<Tensor> take();

 private:
  /// The thread shares this, since it may be the one that destroys the prefetcher.
  struct Shelf {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<std::vector<Tensor>> batches;
    std::exception_ptr failure;
    bool closed = false;
    std::thread thread;
  };
  static void stock(Shelf& shelf, BatchMaker& maker, BatchPosition position, std::size_t depth);

  std::shared_ptr<BatchMaker> maker_;
  std::shared_ptr<Shelf> shelf_ = std::make_shared<Shelf>();
  BatchPosition position_;
  unsigned fork_generation_;
  bool failed_ = false;
};

}  // namespace ranvier::detail
