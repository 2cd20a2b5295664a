#include "nn/collectives.hpp"

#include <algorithm>
#include <ranvier/autograd.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/movement.hpp>

#include "base/format.hpp"
#include "base/shape.hpp"
#include "core/placement.hpp"
#include "graph/tracer.hpp"

namespace ranvier::detail {
namespace {

/// Of a contiguous tensor.
Bytes memory_of(const Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data()),
          static_cast<std::size_t>(tensor.element_count() * bytes_of(tensor.dtype()))};
}

void require_in_step(const Transport::Notes& notes) {
  for (std::size_t rank = 1; rank < notes.size(); ++rank) {
    require(notes[rank] == notes[0], "the ranks are out of step: rank 0 {}, but rank {} {}", notes[0], rank,
            notes[rank]);
  }
}

void average_into_first(TensorList terms) {
  const double weight = 1.0 / static_cast<double>(terms.size());
  if (terms[0].dtype() != DType::f64) {
    call(WeightedSum{std::vector(terms.size(), weight)}, terms, {terms[0]});
    return;
  }
  // That op has no kernel for f64, which needs no wider sums.
  for (const Tensor& term : terms.subspan(1)) call(Add{}, {terms[0], term}, {terms[0]});
  call(Multiply{}, {terms[0], Tensor::full({}, weight, DType::f64)}, {terms[0]});
}

/// Each rank is sent one share of everybody's tensor, sums it in the order of the ranks, and sends the result to all.
/// That moves as many bytes as a ring does. Unlike MPI's own reductions it adds in an order that depends on neither
/// tuning nor topology, and takes every float type.
void average_in_place(Transport& transport, const Tensor& flat, const std::string& purpose) {
  const Index ranks = transport.size();
  const auto share_of = [&](Index rank) {
    return flat.slice(0, flat.size(0) * rank / ranks, flat.size(0) * (rank + 1) / ranks);
  };
  const Tensor own = share_of(transport.rank());
  std::vector<Tensor> terms;
  std::vector<Bytes> shares;
  std::vector<Bytes> places;
  for (Index rank = 0; rank < ranks; ++rank) {
    terms.push_back(rank == transport.rank() ? own : Tensor::from_spec({own.dtype(), own.shape()}, flat.engine()));
    places.push_back(memory_of(terms.back()));
    shares.push_back(memory_of(share_of(rank)));
  }
  require_in_step(transport.exchange(purpose, shares, places));
  average_into_first(terms);
  if (transport.rank() != 0) copy_into(own, terms[0]);
  require_in_step(
      transport.exchange("hands out its part of a mean", std::vector(terms.size(), memory_of(own)), shares));
}

std::vector<std::string> gather_texts(Transport& transport, std::string own) {
  std::vector<std::string> texts;
  std::vector<Bytes> places;
  for (const std::string& length : transport.meet(std::to_string(own.size())))
    texts.emplace_back(std::stoul(length), ' ');
  places.reserve(texts.size());
  for (std::string& text : texts) places.push_back(std::as_writable_bytes(std::span(text)));
  const std::vector<Bytes> copies(texts.size(), std::as_writable_bytes(std::span(own)));
  require_in_step(transport.exchange("describes its tensors", copies, places));
  texts[static_cast<std::size_t>(transport.rank())] = std::move(own);
  return texts;
}

/// The line that `position` is in, of a text whose every line starts with a newline.
std::string line_at(const std::string& text, std::size_t position) {
  const std::size_t start = text.rfind('\n', position - 1) + 1;
  return text.substr(start, text.find('\n', start) - start);
}

Stream stream_for(const Transport& transport) {
  // Its sums must not wait for the threads that the backward pass keeps busy.
  const Engine engine = Engine::cpu({.threads = 1});
  return transport.allows_threads() ? Stream(engine) : Stream::default_for(engine);
}

}  // namespace

Collectives::Collectives(Transport& transport) : transport_(transport), stream_(stream_for(transport)) {}

void Collectives::run(std::function<void()> work) const {
  stream_.wait_for(Stream::current().record());
  stream_.submit(std::move(work));
}

void Collectives::start_average(const Tensor& flat, const std::string& purpose) const {
  run([&transport = transport_, flat, purpose] {
    // What is sent to other ranks passes through the host's memory.
    const Tensor staged = on_host(flat);
    average_in_place(transport, staged, purpose);
    if (!is_on_host(flat)) copy_across(flat, staged);
  });
}

void Collectives::barrier() const {
  run([&] { require_in_step(transport_.meet("waits at a barrier")); });
  wait();
}

void Collectives::require_same(std::string_view subject, const std::vector<std::string>& lines) const {
  std::string own;
  for (const std::string& line : lines) own += '\n' + line;
  std::vector<std::string> texts;
  run([&] {
    require_in_step(transport_.meet(formatted("starts {}", subject)));
    texts = gather_texts(transport_, own + "\nnothing more");
  });
  wait();
  for (std::size_t rank = 1; rank < texts.size(); ++rank) {
    if (texts[rank] == texts[0]) continue;
    const auto position = static_cast<std::size_t>(std::ranges::mismatch(texts[0], texts[rank]).in1 - texts[0].begin());
    fail(ErrorCode::invalid_argument, "{}: where rank 0 has {}, rank {} has {}", subject, line_at(texts[0], position),
         rank, line_at(texts[rank], position));
  }
}

void Collectives::broadcast(TensorList tensors, int root) const {
  run([&] {
    const NoGradScope unremembered;
    for (const Tensor& tensor : tensors) {
      const Tensor packed = Tensor::from_spec({tensor.dtype(), tensor.shape()});
      if (rank() == root) copy_across(packed, tensor);
      require_in_step(transport_.broadcast(formatted("broadcasts from rank {}", root), memory_of(packed), root));
      if (rank() != root) copy_across(tensor, packed);
    }
  });
  wait();
}

std::vector<Tensor> call_on_host(std::string name, TensorList inputs, std::span<const Port> outputs,
                                 const std::function<std::vector<Tensor>(TensorList)>& function) {
  if (!current_recorder()) return function(inputs);
  const auto on_real_tensors = [function](TensorList real, const HostContext&) { return function(real); };
  return current_tracer().defer({std::move(name), on_real_tensors}, inputs, outputs);
}

}  // namespace ranvier::detail
