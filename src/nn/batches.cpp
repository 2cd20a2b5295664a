#include "nn/batches.hpp"

#include <algorithm>
#include <numeric>
#include <ranvier/autograd.hpp>
#include <system_error>

#include "base/format.hpp"
#include "base/platform.hpp"
#include "core/placement.hpp"
#include "ops/random.hpp"

namespace ranvier::detail {

BatchMaker::BatchMaker(std::int64_t example_count, nn::Loader::Source source, const nn::LoaderOptions& options)
    : example_count_(example_count), source_(std::move(source)), options_(options) {
  require(source_ != nullptr, "loader: the source is empty");
  require(example_count > 0, "loader: it needs at least 1 example, but has {}", example_count);
  require(options.batch_size > 0, "loader: batch_size must be at least 1, but is {}", options.batch_size);
  require(options.rank >= 0 && options.rank < options.rank_count,
          "loader: rank must be at least 0 and below rank_count {}, but is {}", options.rank_count, options.rank);
  require(options.prefetch >= 0, "loader: prefetch must be at least 0, but is {}", options.prefetch);
  require(!options.drop_last || options.batch_size <= example_count / options.rank_count,
          "loader: drop_last leaves nothing of {} examples, with batch_size {} and rank_count {}", example_count,
          options.batch_size, options.rank_count);
  stride_ = checked_multiply(std::min(options.batch_size, example_count), options.rank_count);
}

std::int64_t BatchMaker::batches_per_epoch() const {
  return options_.drop_last ? example_count_ / stride_ : ceil_div(example_count_, stride_);
}

BatchPosition BatchMaker::settled(BatchPosition position) const {
  if (example_count_ - position.example >= (options_.drop_last ? stride_ : 1)) return position;
  return {position.seed, position.epoch + 1, 0};
}

BatchPosition BatchMaker::after(BatchPosition position) const {
  position.example += std::min(stride_, example_count_ - position.example);
  return settled(position);
}

/// Fisher and Yates's shuffle. Its blocks have the top bit set, which no op's have, so a seed may serve both.
void BatchMaker::shuffle(const BatchPosition& position) {
  const BatchPosition start{position.seed, position.epoch, 0};
  if (ordered_ == start) return;
  ordered_.epoch = -1;  // A fork may come in the middle.
  order_.resize(static_cast<std::size_t>(example_count_));
  std::iota(order_.begin(), order_.end(), 0);
  const RandomState state{static_cast<std::uint64_t>(start.seed), static_cast<std::uint64_t>(start.epoch)};
  for (std::uint64_t i = order_.size() - 1; i > 0; --i) {
    const auto words = philox_block(state, std::uint64_t{1} << 63 | i);
    std::swap(order_[i], order_[(std::uint64_t{words[1]} << 32 | words[0]) % (i + 1)]);
  }
  ordered_ = start;
}

std::vector<Tensor> BatchMaker::make(const BatchPosition& position) {
  if (options_.shuffle) shuffle(position);
  const Index share = ceil_div(std::min(stride_, example_count_ - position.example), options_.rank_count);
  std::vector<std::int64_t> examples;
  examples.reserve(static_cast<std::size_t>(share));
  for (Index i = 0; i < share; ++i) {
    const Index place = (position.example + options_.rank * share + i) % example_count_;
    examples.push_back(options_.shuffle ? order_[static_cast<std::size_t>(place)] : place);
  }
  const NoGradScope unremembered;
  const HostScope as_on_its_own_thread;
  return source_(examples, position.epoch);
}

Prefetcher::Prefetcher(std::shared_ptr<BatchMaker> maker, const BatchPosition& start, std::size_t depth)
    : maker_(std::move(maker)), position_(start), fork_generation_(fork_generation()) {
  try {
    shelf_->thread =
        std::thread([shelf = shelf_, maker = maker_, start, depth] { stock(*shelf, *maker, start, depth); });
  } catch (const std::system_error& error) {
    fail(ErrorCode::internal, "loader: its thread could not be started: {}", error.what());
  }
}

Prefetcher::~Prefetcher() {
  // A forked child has no such thread, and the lock may be held for good. That thread's share keeps the shelf alive.
  if (fork_generation_ != fork_generation()) return;
  {
    const std::lock_guard lock(shelf_->mutex);
    shelf_->closed = true;
  }
  shelf_->changed.notify_all();
  if (shelf_->thread.get_id() == std::this_thread::get_id()) {
    shelf_->thread.detach();
  } else {
    shelf_->thread.join();
  }
}

bool Prefetcher::is_at(const BatchPosition& position) const {
  return position == position_ && !failed_ && fork_generation_ == fork_generation();
}

std::vector<Tensor> Prefetcher::take() {
  std::unique_lock lock(shelf_->mutex);
  shelf_->changed.wait(lock, [&] { return !shelf_->batches.empty() || shelf_->failure; });
  failed_ = shelf_->batches.empty();
  if (failed_) std::rethrow_exception(std::exchange(shelf_->failure, nullptr));
  std::vector<Tensor> batch = std::move(shelf_->batches.front());
  shelf_->batches.pop_front();
  shelf_->changed.notify_all();
  position_ = maker_->after(position_);
  return batch;
}

void Prefetcher::stock(Shelf& shelf, BatchMaker& maker, BatchPosition position, std::size_t depth) {
  // It stays, even after a failure, until the shelf is closed.
  for (bool failed = false;; position = maker.after(position)) {
    {
      std::unique_lock lock(shelf.mutex);
      shelf.changed.notify_all();
      shelf.changed.wait(lock, [&] { return shelf.closed || (!failed && shelf.batches.size() < depth); });
      if (shelf.closed) return;
    }
    try {
      std::vector<Tensor> batch = maker.make(position);
      const std::lock_guard lock(shelf.mutex);
      shelf.batches.push_back(std::move(batch));
    } catch (...) {
      // An interpreter that is ending unwinds the threads that call it, with something that is no C++ exception.
      if (!std::current_exception()) throw;
      const std::lock_guard lock(shelf.mutex);
      shelf.failure = std::current_exception();
      failed = true;
    }
  }
}

}  // namespace ranvier::detail
