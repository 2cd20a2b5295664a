#include "core/background_queue.hpp"

#include <algorithm>
#include <system_error>

#include "core/storage.hpp"

namespace ranvier::detail {
namespace {

thread_local const Queue* running_queue = nullptr;

void report_unseen(const Device& device, const std::exception_ptr& error) noexcept try {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& known) {
    device.log(LogLevel::warning, formatted("a stream ended with an error that nobody waited for: {}", known.what()));
  } catch (...) {
    device.log(LogLevel::warning, "a stream ended with an exception that nobody waited for");
  }
} catch (...) {  // NOLINT(bugprone-empty-catch): the log threw, and a destructor has nobody to tell.
}

}  // namespace

std::shared_ptr<Queue> BackgroundQueue::start(const Engine& engine) {
  const auto queue = std::make_shared<BackgroundQueue>(engine);
  try {
    queue->thread_ = std::thread([queue] { queue->serve(); });
  } catch (const std::system_error& error) {
    fail(ErrorCode::internal, "stream: could not start a thread: {}", error.what());
  }
  return {queue.get(), [owner = queue](Queue* /*same*/) mutable { std::exchange(owner, nullptr)->close(); }};
}

const Queue* Queue::running_here() { return running_queue; }

template <class Fill>
Event BackgroundQueue::append(const Fill& fill) {
  require(alive(), "stream: it was made before this process forked; make a new one");
  std::unique_lock lock(mutex_);
  if (spare_.empty()) spare_.emplace_back();
  try {
    fill(spare_.front());
  } catch (...) {
    spare_.front().clear();  // Or the next function to be submitted would find an op in its place.
    throw;
  }
  waiting_.splice(waiting_.end(), spare_, spare_.begin());
  Event event = Access::make<Event>(shared_from_this(), ++submitted_);
  lock.unlock();
  work_arrived_.notify_one();
  return event;
}

void BackgroundQueue::push(const Launch& launch, std::shared_ptr<const Plan> plan) {
  const Event event = append([&](Work& work) {
    work.inputs.resize(launch.inputs.size());
    std::ranges::transform(launch.inputs, work.inputs.begin(), [](const Tensor* input) { return *input; });
    work.outputs.assign(launch.outputs.begin(), launch.outputs.end());
    work.op = launch.op;
    work.plan = std::move(plan);
    work.own_inputs = launch.own_inputs;
    work.new_outputs.assign(launch.new_outputs.begin(), launch.new_outputs.end());
    work.scratch = launch.scratch;
  });
  for (const Tensor& output : launch.outputs) state_of(output).storage->set_writer(event);
  for (std::size_t i = 0; i < launch.own_inputs; ++i) {
    if (launch.inputs[i]->defined() && record_of(launch.op).input_at(i, launch.own_inputs).mutated) {
      state_of(*launch.inputs[i]).storage->set_writer(event);
    }
  }
}

void BackgroundQueue::submit(const Stream& /*stream*/, std::function<void()> function) {
  append([&](Work& work) { work.function = std::move(function); });
}

void BackgroundQueue::wait_for(const Stream& stream, const Event& event) {
  submit(stream, [event] {
    if (Queue* other = Access::impl(event).get()) other->wait_as_stream(Access::ticket(event));
  });
}

Event BackgroundQueue::last_event() {
  const std::lock_guard lock(mutex_);
  return Access::make<Event>(shared_from_this(), submitted_);
}

bool BackgroundQueue::reached(std::uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  return finished_ >= ticket;
}

void BackgroundQueue::await(std::unique_lock<BriefMutex>& lock, std::uint64_t ticket) {
  require(running_queue != this || finished_ >= ticket, "stream: a function cannot wait for work queued behind it");
  require(finished_ >= ticket || alive(), "stream: the work was queued before this process forked, and will not run");
  while (finished_ < ticket) {
    wake_at_ = std::min(wake_at_, ticket);
    work_done_.wait(lock);
  }
}

void BackgroundQueue::throw_failure() {
  if (!std::exchange(failure_.seen, true)) skip_through_ = submitted_;
  std::rethrow_exception(failure_.error);
}

void BackgroundQueue::wait(std::uint64_t ticket) {
  std::unique_lock lock(mutex_);
  const std::uint64_t began_at = ++waits_begun_;
  await(lock, ticket);
  if (!failure_.error || failure_.ticket > ticket || began_at > failure_.thrown_at) return;
  failure_.thrown_at = std::min(failure_.thrown_at, waits_begun_);
  throw_failure();
}

void BackgroundQueue::wait_as_stream(std::uint64_t ticket) {
  std::unique_lock lock(mutex_);
  await(lock, ticket);
  if (failure_.error && failure_.ticket <= ticket && (!failure_.seen || ticket <= skip_through_)) throw_failure();
}

void BackgroundQueue::serve() {
  running_queue = this;
  // Ops that a function of the caller's calls run at once, on this engine.
  const StreamScope scope(Stream::default_for(engine_));
  std::unique_lock lock(mutex_);
  while (true) {
    work_arrived_.wait(lock, [&] { return closing_ || !waiting_.empty(); });
    if (waiting_.empty()) break;
    Work& work = waiting_.front();
    const bool skip = (failure_.error && !failure_.seen) || finished_ < skip_through_;
    lock.unlock();

    std::exception_ptr error;
    try {
      if (!skip) work.run(device_of(engine_));
    } catch (...) {
      error = std::current_exception();
    }
    if (skip || error) work.abandon();
    work.clear();

    lock.lock();
    spare_.splice(spare_.begin(), waiting_, waiting_.begin());
    ++finished_;
    if (error) error = std::exchange(failure_, {error, finished_}).error;
    if (finished_ >= wake_at_) {
      wake_at_ = UINT64_MAX;
      work_done_.notify_all();
    }
    if (!error) continue;
    lock.unlock();  // The failure before this one may be the host's exception, with the host's destructor.
    error = nullptr;
    lock.lock();
  }
  spare_.clear();
}

void BackgroundQueue::close() {
  if (!alive()) return;
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  work_arrived_.notify_one();
  if (running_queue == this) return thread_.detach();  // One of the stream's own functions held its last copy.
  thread_.join();
  std::unique_lock lock(mutex_);
  const std::exception_ptr error = failure_.seen ? nullptr : failure_.error;
  lock.unlock();  // The log may read a tensor that this stream wrote.
  if (error) report_unseen(device_of(engine_), error);
}

void BackgroundQueue::Work::run(Device& device) const {
  if (!op) return function();
  TensorRefs references;
  for (const Tensor& input : inputs) references.push_back(&input);
  execute(device, {*op, *plan, references, own_inputs, outputs, new_outputs, scratch});
}

void BackgroundQueue::Work::abandon() const {
  for (const std::size_t i : new_outputs) state_of(outputs[i]).storage->set_unwritten(true);
}

void BackgroundQueue::Work::clear() {
  function = nullptr;
  op.reset();
  plan.reset();
  inputs.clear();
  outputs.clear();
  new_outputs.clear();
  scratch = {};
}

}  // namespace ranvier::detail
