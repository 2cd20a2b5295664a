// The inside of a CPU stream that runs in the background: a list of work and a thread that goes through it.
#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <list>
#include <optional>
#include <thread>

#include "base/mutex.hpp"
#include "base/platform.hpp"
#include "core/queue.hpp"

namespace ranvier::detail {

class BackgroundQueue final : public Queue {
 public:
  /// A running queue. The last copy of this pointer waits for its work and ends its thread, though events live on.
  static std::shared_ptr<Queue> start(const Engine& engine);
  explicit BackgroundQueue(Engine engine) : engine_(std::move(engine)) {}

  void push(const Launch& launch, std::shared_ptr<const Plan> plan) override;
  void submit(const Stream& stream, std::function<void()> function) override;
  void wait_for(const Stream& stream, const Event& event) override;
  Event last_event() override;
  bool reached(std::uint64_t ticket) override;
  void wait(std::uint64_t ticket) override;
  void wait_as_stream(std::uint64_t ticket) override;

 private:
  /// A function of the caller's, or else a launch.
  struct Work {
    std::function<void()> function;
    std::optional<Op> op;
    std::shared_ptr<const Plan> plan;
    std::vector<Tensor> inputs;
    std::size_t own_inputs = 0;
    std::vector<Tensor> outputs;
    std::vector<std::size_t> new_outputs;
    Tensor scratch;

    void run(Device& device) const;
    void abandon() const;
    void clear();
  };

  struct Failure {
    std::exception_ptr error;
    std::uint64_t ticket = 0;
    /// Whether a wait of any kind has thrown it, so that the stream goes on.
    bool seen = false;
    /// When the first `wait` threw it, by the count of waits that had begun.
    std::uint64_t thrown_at = UINT64_MAX;
  };

  void await(std::unique_lock<BriefMutex>& lock, std::uint64_t ticket);
  [[noreturn]] void throw_failure();
  template <class Fill>
  Event append(const Fill& fill);
  void serve();
  void close();
  /// In the child of a fork, the thread is gone.
  bool alive() const { return generation_ == fork_generation(); }

  Engine engine_;
  std::thread thread_;
  const unsigned generation_ = fork_generation();

  BriefMutex mutex_;
  std::condition_variable_any work_arrived_;
  std::condition_variable_any work_done_;
  std::list<Work> waiting_;
  std::list<Work> spare_;  // Finished work, whose nodes and vectors are used again.
  std::uint64_t submitted_ = 0;
  std::uint64_t finished_ = 0;
  std::uint64_t wake_at_ = UINT64_MAX;  // The earliest ticket that someone waits for.
  bool closing_ = false;

  Failure failure_;  // The latest.
  std::uint64_t waits_begun_ = 0;
  std::uint64_t skip_through_ = 0;
};

}  // namespace ranvier::detail
