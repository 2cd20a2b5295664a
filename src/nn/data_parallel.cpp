// Gradients travel in buckets, which are filled from the model's last parameter to its first, as a backward pass comes
// to them. Every rank sends them in that order, each when it and those before it are whole.
//
// In a trace, starting a bucket and finishing them all are host nodes, which pass the buckets along as tensors.
#include <algorithm>
#include <ranvier/autograd.hpp>
#include <ranvier/nn/distributed.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/movement.hpp>
#include <unordered_set>

#include "autograd/backward.hpp"
#include "base/format.hpp"
#include "base/shape.hpp"
#include "base/text.hpp"
#include "core/recorder.hpp"
#include "nn/collectives.hpp"

namespace ranvier::nn {

using namespace detail;

namespace {

/// Gradients of one type, end to end, and then for each a 1 or a 0 for whether this rank has it.
struct Bucket {
  struct Slot {
    std::string name;
    /// The parameter's order in memory, without gaps.
    TensorSpec spec;
    Index offset;

    Tensor in(const Tensor& flat) const { return flat.as_strided(spec.shape, spec.strides, offset); }
  };

  Engine engine;
  DType dtype;
  std::vector<Slot> slots{};
  Index gradient_elements = 0;
  /// Of which entries of the state it holds.
  std::uint64_t checksum = 0;

  Index elements() const { return gradient_elements + std::ssize(slots); }
  Tensor marks_in(const Tensor& flat) const { return flat.slice(0, gradient_elements); }

  Tensor pack(TensorList gradients) const {
    Tensor flat = Tensor::empty(elements(), dtype, Layout::contiguous, engine);
    std::vector<float> marks;
    for (std::size_t i = 0; i < slots.size(); ++i) {
      gradients[i].defined() ? copy_into(slots[i].in(flat), gradients[i]) : fill(slots[i].in(flat), 0);
      marks.push_back(gradients[i].defined() ? 1 : 0);
    }
    call(Cast{dtype}, {Tensor::from_values(marks, std::ssize(marks), engine)}, {marks_in(flat)});
    return flat;
  }

  /// Those that no rank has are absent.
  void unpack(const Tensor& flat, std::vector<Tensor>& gradients) const {
    const std::vector<float> marks = marks_in(flat).to_vector();
    for (std::size_t i = 0; i < slots.size(); ++i) gradients.push_back(marks[i] > 0 ? slots[i].in(flat) : Tensor());
  }
};

/// Tells whether a tensor has been replaced or written.
std::pair<const Storage*, std::uint64_t> stamp_of(const Tensor& tensor) {
  const Storage* storage = tensor.defined() ? state_of(tensor).storage.get() : nullptr;
  return {storage, storage ? storage->version() : 0};
}

/// One backward pass. Its buckets are laid out afresh, since parameters may be frozen and thawed between passes.
class AveragedPass {
 public:
  AveragedPass(std::shared_ptr<Collectives> ranks, const NamedTensors& state, std::size_t bucket_bytes)
      : ranks_(std::move(ranks)) {
    std::unordered_set<const TensorState*> seen;
    for (std::size_t entry = state.size(); entry-- > 0;) {
      const auto& [name, tensor] = state[entry];
      if (!tensor.requires_grad() || !seen.insert(Access::impl(tensor).get()).second) continue;
      const auto has_room = [&leaf = tensor, bucket_bytes](const Bucket& bucket) {
        const Index bytes = (bucket.gradient_elements + leaf.element_count()) * bytes_of(leaf.dtype());
        return bucket.dtype == leaf.dtype() && static_cast<std::size_t>(bytes) <= bucket_bytes;
      };
      if (buckets_->empty() || !has_room(buckets_->back())) buckets_->push_back({tensor.engine(), tensor.dtype()});
      Bucket& bucket = buckets_->back();
      bucket.slots.push_back({name, spec_like(tensor.spec()), bucket.gradient_elements});
      bucket.gradient_elements += tensor.element_count();
      bucket.checksum = bucket.checksum * 0x100000001b3 + entry + 1;
      leaves_.push_back(tensor);
      earlier_.push_back(tensor.grad());
    }
    settled_.resize(leaves_.size());
  }

  TensorList leaves() const { return leaves_; }

  void settle(std::size_t leaf) {
    settled_[leaf] = true;
    while (settled_so_far_ < settled_.size() && settled_[settled_so_far_]) ++settled_so_far_;
    while (flats_.size() < buckets_->size() &&
           sent_.size() + (*buckets_)[flats_.size()].slots.size() <= settled_so_far_)
      start_next_bucket();
  }

  void finish() const {
    const NoGradScope unremembered;
    const std::vector<Tensor> means = current_recorder() ? record_means() : means_of(*ranks_, *buckets_, flats_);
    for (std::size_t i = 0; i < leaves_.size(); ++i) {
      require(
          stamp_of(leaves_[i].grad()) == sent_[i],
          "data parallel: the gradient of '{}' was changed by hand during the backward pass, after it had been sent",
          plain_text(slot_at(*buckets_, i).name));
    }
    for (std::size_t i = 0; i < leaves_.size(); ++i) {
      // A gradient that was there before stays the same tensor, as it does in a plain pass.
      earlier_[i].defined() ? copy_into(earlier_[i], means[i]) : leaves_[i].set_grad(means[i]);
    }
  }

 private:
  static const Bucket::Slot& slot_at(const std::vector<Bucket>& buckets, std::size_t leaf) {
    auto bucket = buckets.begin();
    for (; leaf >= bucket->slots.size(); ++bucket) leaf -= bucket->slots.size();
    return bucket->slots[leaf];
  }

  static std::vector<Tensor> means_of(const Collectives& ranks, const std::vector<Bucket>& buckets, TensorList flats) {
    ranks.wait();
    std::vector<Tensor> means;
    for (std::size_t i = 0; i < buckets.size(); ++i) buckets[i].unpack(flats[i], means);
    return means;
  }

  void start_next_bucket() {
    const std::size_t number = flats_.size();
    const Bucket& bucket = (*buckets_)[number];
    std::vector<Tensor> inputs;
    while (inputs.size() < bucket.slots.size()) {
      inputs.push_back(leaves_[sent_.size()].grad());
      sent_.push_back(stamp_of(inputs.back()));
    }
    // This keeps a graph's buckets in order.
    if (number > 0) inputs.push_back(flats_.back());
    const Port port{.dtype = bucket.dtype, .shape = bucket.elements()};
    const std::string purpose = formatted("averages bucket {} of {} ({} gradients, checksum {:x})", number + 1,
                                          buckets_->size(), bucket.slots.size(), bucket.checksum);
    const auto start = [ranks = ranks_, buckets = buckets_, number, purpose](TensorList gradients) {
      const Tensor flat = (*buckets)[number].pack(gradients);
      ranks->start_average(flat, purpose);
      return std::vector{flat};
    };
    flats_.push_back(call_on_host("start_average", inputs, {&port, 1}, start)[0]);
  }

  /// A graph cannot wait until it runs to learn which gradients there are, so it goes by this rank's.
  std::vector<Tensor> record_means() const {
    std::vector<bool> present;
    std::vector<Port> ports;
    for (std::size_t i = 0; i < leaves_.size(); ++i) {
      present.push_back(sent_[i].first != nullptr);
      if (present[i]) ports.push_back({.dtype = leaves_[i].dtype(), .shape = leaves_[i].shape()});
    }
    const auto finish = [ranks = ranks_, buckets = buckets_, present](TensorList flats) {
      std::vector<Tensor> means = means_of(*ranks, *buckets, flats);
      for (std::size_t i = 0; i < means.size(); ++i) {
        if (present[i] || !means[i].defined()) continue;
        fail(ErrorCode::invalid_argument,
             "data parallel: '{}' has a gradient on another rank, but none in the step that rank {} traced; set its "
             "gradient to zeros before the backward pass",
             plain_text(slot_at(*buckets, i).name), ranks->rank());
      }
      std::erase_if(means, [](const Tensor& mean) { return !mean.defined(); });
      return means;
    };
    std::vector<Tensor> means = call_on_host("finish_average", flats_, ports, finish);
    for (std::size_t i = 0; i < present.size(); ++i) {
      if (!present[i]) means.insert(means.begin() + static_cast<std::ptrdiff_t>(i), Tensor());
    }
    return means;
  }

  std::shared_ptr<Collectives> ranks_;
  std::shared_ptr<std::vector<Bucket>> buckets_ = std::make_shared<std::vector<Bucket>>();
  // These have an entry for each slot of each bucket, in order; `sent_` only for the buckets that have been started.
  std::vector<Tensor> leaves_;
  std::vector<Tensor> earlier_;
  std::vector<bool> settled_;
  std::vector<std::pair<const Storage*, std::uint64_t>> sent_;
  std::size_t settled_so_far_ = 0;
  std::vector<Tensor> flats_;
};

}  // namespace

DataParallel::DataParallel(Communicator ranks, NamedTensors state, const DataParallelOptions& options)
    : ranks_(std::move(ranks)), state_(std::move(state)), options_(options) {
  require(!current_recorder(), "data parallel: it cannot be made inside a trace");
  std::vector<std::string> lines{formatted("buckets of {} bytes", options.bucket_bytes)};
  for (const auto& [name, tensor] : state_) {
    require(tensor.defined() && !is_traced(tensor), "data parallel: '{}' has no elements", plain_text(name));
    lines.push_back(formatted("'{}' {}{}", plain_text(name), spec_like(tensor.spec()),
                              tensor.requires_grad() ? "" : " (not trained)"));
  }
  if (const auto& others = Access::impl(ranks_)) others->require_same("data parallel", lines);
  ranks_.broadcast(state_);
}

void DataParallel::backward(const Tensor& loss, const Tensor& grad_output, const BackwardOptions& options) const {
  const std::shared_ptr<Collectives>& others = Access::impl(ranks_);
  if (!others) return loss.backward(grad_output, options);
  AveragedPass pass(others, state_, options_.bucket_bytes);
  backward_reporting(loss, grad_output, options, pass.leaves(), [&](std::size_t leaf) { pass.settle(leaf); });
  pass.finish();
}

}  // namespace ranvier::nn
