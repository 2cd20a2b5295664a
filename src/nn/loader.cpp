#include <optional>
#include <ranvier/nn/loader.hpp>
#include <ranvier/ops/indexing.hpp>
#include <ranvier/stream.hpp>

#include "base/format.hpp"
#include "base/shape.hpp"
#include "core/placement.hpp"
#include "core/recorder.hpp"
#include "nn/batches.hpp"

namespace ranvier::detail {
namespace {

std::int64_t common_length(const std::vector<Tensor>& tensors) {
  require(!tensors.empty(), "loader: there are no tensors");
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    require(tensors[i].defined() && tensors[i].rank() > 0, "loader: tensor {} is absent or has no axis", i);
    require(tensors[i].size(0) == tensors[0].size(0), "loader: tensor {} has {} examples, but tensor 0 has {}", i,
            tensors[i].size(0), tensors[0].size(0));
  }
  return tensors[0].size(0);
}

/// It gathers on an engine of one thread. While it held the threads of the tensors' own engine, any op that the
/// training began would run on one thread from start to end.
nn::Loader::Source gathering_from(const std::vector<Tensor>& tensors) {
  const Stream serial = Stream::default_for(Engine::cpu({.threads = 1}));
  return [tensors, serial](std::span<const std::int64_t> examples, std::int64_t /*epoch*/) {
    const StreamScope scope(serial);
    const Tensor indices = Tensor::borrow(examples.data(), examples.size());
    std::vector<Tensor> batch;
    for (const Tensor& tensor : tensors) {
      state_of(tensor).storage->wait_for_writer();  // On any stream.
      const EngineScope beside(tensor);
      Dims shape = tensor.shape();
      shape[0] = std::ssize(examples);
      batch.push_back(Tensor::from_spec(spec_like(tensor.spec(), tensor.dtype(), shape), tensor.engine()));
      call(IndexSelect{}, {tensor, within_reach(indices, tensor.engine())}, {batch.back()});
    }
    return batch;
  };
}

Tensor host_integer(std::int64_t value) {
  const RecorderScope even_in_a_trace(nullptr);
  return Tensor::from_values({value}, {}, host_for(Engine()));
}

}  // namespace

/// The position lives in tensors alone, so a checkpoint that is loaded into them moves it.
struct LoaderState {
  std::shared_ptr<BatchMaker> maker;
  std::shared_ptr<const std::int64_t> example_count;
  std::size_t prefetch;
  Tensor seed;
  Tensor epoch = host_integer(0);
  Tensor example = host_integer(0);
  std::optional<Prefetcher> prefetcher{};

  BatchPosition position() const {
    const BatchPosition stored{seed.item<std::int64_t>(), epoch.item<std::int64_t>(), example.item<std::int64_t>()};
    if (stored.epoch < 0 || stored.example < 0 || stored.example > *example_count) {
      fail(ErrorCode::invalid_data, "loader: its state says example {} of epoch {}, but it has {} examples",
           stored.example, stored.epoch, *example_count);
    }
    return maker->settled(stored);
  }
};

}  // namespace ranvier::detail

namespace ranvier::nn {

using namespace detail;

Loader::Loader(const std::vector<Tensor>& tensors, const LoaderOptions& options)
    : Loader(common_length(tensors), gathering_from(tensors), options) {}

Loader::Loader(std::int64_t example_count, Source source, const LoaderOptions& options)
    : impl_(new LoaderState{std::make_shared<BatchMaker>(example_count, std::move(source), options),
                            std::make_shared<const std::int64_t>(example_count),
                            static_cast<std::size_t>(options.prefetch), host_integer(options.seed)}) {}

Loader::Loader(Loader&&) noexcept = default;
Loader& Loader::operator=(Loader&&) noexcept = default;
Loader::~Loader() = default;

std::vector<Tensor> Loader::next() {
  require(!current_recorder(), "loader: a trace would keep one batch for good; make the batch an input");
  LoaderState& own = *impl_;
  const BatchPosition position = own.position();
  if (own.prefetch > 0 && !(own.prefetcher && own.prefetcher->is_at(position))) {
    own.prefetcher.emplace(own.maker, position, own.prefetch);
  }
  std::vector<Tensor> batch = own.prefetcher ? own.prefetcher->take() : own.maker->make(position);
  if (const Engine engine; is_gpu(engine)) {
    for (Tensor& tensor : batch) tensor = within_reach(tensor, engine);
  }
  const BatchPosition following = own.maker->after(position);
  *own.epoch.data<std::int64_t>() = following.epoch;
  *own.example.data<std::int64_t>() = following.example;
  return batch;
}

std::int64_t Loader::epoch() const { return impl_->position().epoch; }

std::int64_t Loader::batches_per_epoch() const { return impl_->maker->batches_per_epoch(); }

void Loader::stop() { impl_->prefetcher.reset(); }

NamedTensors Loader::state() const {
  const LoaderState& own = *impl_;
  return {{"seed", own.seed},
          {"epoch", own.epoch},
          {"example", own.example},
          {"example_count", Tensor::borrow(own.example_count.get(), {}, {}, {.owner = own.example_count})}};
}

}  // namespace ranvier::nn
