// Losses, activations, rotary embedding and the random ops on tensors that overflow the caches, whose results are
// written around them.
#include <cstdint>
#include <cstring>
#include <functional>

#include "ops/expectations.hpp"

namespace ranvier::expectations {
namespace {

/// Two tensors of this many floats overflow the caches of any machine, on two threads.
constexpr std::int64_t overflowing_floats = 4500000;
constexpr std::int64_t cached_slices = 16;

Tensor drawn(const Dims& shape, std::int64_t seed, double low = -3, double high = 3) {
  return uniform(random_state(seed), {.shape = shape, .low = low, .high = high});
}

/// Contiguous, and `offset` floats after the start of a cache line.
Tensor shifted_output(const Dims& shape, std::int64_t count, std::int64_t offset) {
  return Tensor::full({count + offset}, not_a_number).slice(0, offset).view(shape);
}

bool same_floats(const Tensor& a, const Tensor& b) {
  return std::memcmp(a.data<const float>(), b.data<const float>(), sizeof(float) * a.element_count()) == 0;
}

using Slicer = std::function<Tensor(const Tensor&)>;

/// `run(part, output)` applies an op to `part` of each of its large inputs.
void expect_same_as_in_slices(const Tensor& model, const std::function<void(const Slicer&, const Tensor&)>& run) {
  const Tensor expected = Tensor::empty(model.shape());
  const std::int64_t rows = model.size(0) / cached_slices + 1;
  for (std::int64_t first = 0; first < model.size(0); first += rows) {
    const Slicer part = [&](const Tensor& whole) { return whole.slice(0, first, first + rows); };
    run(part, part(expected));
  }
  for (const std::int64_t offset : {0, 3}) {
    const Tensor found = shifted_output(model.shape(), model.element_count(), offset);
    run([](const Tensor& whole) { return whole; }, found);
    EXPECT_TRUE(same_floats(found, expected)) << "at an offset of " << offset;
  }
}

/// The other instruction sets differ in how many vectors they take at once, which small tensors reach too.
void on_streaming_isas(const std::function<void()>& test) {
  for (const detail::cpu::Isa isa : detail::cpu::available_isas()) {
    if (isa != detail::cpu::available_isas().back() && isa != detail::cpu::Isa::avx2) continue;
    SCOPED_TRACE(to_string(isa));
    const Engine engine = Engine::cpu({.threads = 2, .max_isa = std::string(to_string(isa)), .strict = true});
    const StreamScope scope(Stream::default_for(engine));
    test();
  }
}

TEST(StreamingPointwise, LossesAndTheirGradientsHaveTheBitsOfSlices) {
  on_streaming_isas([] {
    const Dims shape{overflowing_floats / 1001, 1001};
    const Tensor x = drawn(shape, 1);
    const Tensor t = drawn(shape, 2, 0, 1);
    const Tensor weight = drawn({1001}, 3);
    expect_same_as_in_slices(x, [&](const Slicer& part, const Tensor& output) {
      call(HuberLoss{Reduction::none}, {part(x), part(t)}, {output});
    });
    expect_same_as_in_slices(x, [&](const Slicer& part, const Tensor& output) {
      call(MeanSquaredErrorBackward{{Reduction::sum}}, {Tensor(), part(x), part(t)}, {output});
    });
    expect_same_as_in_slices(x, [&](const Slicer& part, const Tensor& output) {
      call(BinaryCrossEntropyWithLogitsBackward{{Reduction::none}}, {part(x), part(x), part(t), weight}, {output});
    });
  });
}

TEST(StreamingPointwise, ASumInSeveralStreamsTakesEachElementOnce) {
  on_streaming_isas([] {
    // These are small integers, whose sum is exact in any order.
    const Tensor x = floor(drawn({overflowing_floats + 37}, 1, 1, 4));
    EXPECT_EQ(l1_loss(x, Tensor::zeros(x.shape()), {Reduction::sum}).item(), sum(x).item());
  });
}

TEST(StreamingPointwise, ActivationsHaveTheBitsOfSlices) {
  on_streaming_isas([] {
    const Tensor x = drawn({overflowing_floats / 1001, 1001}, 1);
    expect_same_as_in_slices(x, [&](const Slicer& part, const Tensor& output) { call(Tanh{}, {part(x)}, {output}); });
    expect_same_as_in_slices(
        x, [&](const Slicer& part, const Tensor& output) { call(GeluBackward{}, {part(x), part(x)}, {output}); });
  });
}

TEST(StreamingPointwise, PreluBackwardHasTheBitsOfSlices) {
  on_streaming_isas([] {
    for (const Dims& shape : {Dims{overflowing_floats / 72, 72}, Dims{overflowing_floats / 5005, 5, 1001}}) {
      const Tensor dy = drawn(shape, 1);
      const Tensor x = drawn(shape, 2);
      const Tensor weight = drawn({shape[1]}, 3);
      expect_same_as_in_slices(x, [&](const Slicer& part, const Tensor& output) {
        call(PreluBackward{}, {part(dy), part(x), weight}, {output, Tensor::empty(weight.shape())});
      });
    }
  });
}

TEST(StreamingPointwise, RotaryEmbeddingHasTheBitsOfSlices) {
  on_streaming_isas([] {
    for (const std::int64_t features : {80, 67}) {
      const Tensor x = drawn({overflowing_floats / (300 * features), 3, 100, features}, 1);
      const Tensor cosines = drawn({100, 32}, 2);
      const Tensor sines = drawn({100, 32}, 3);
      for (const bool interleaved : {false, true}) {
        expect_same_as_in_slices(x, [&](const Slicer& part, const Tensor& output) {
          call(RotaryEmbedding{interleaved}, {part(x), cosines, sines}, {output});
        });
      }
    }
  });
}

TEST(StreamingPointwise, RandomRunsHaveTheBitsOfShortRows) {
  on_streaming_isas([] {
    const Dims shape{overflowing_floats / 301, 301};
    const Tensor state = random_state(7);
    const Tensor x = drawn(shape, 1);
    const auto expect_same = [&](const Op& op, TensorList inputs) {
      // Gaps keep the rows apart, so their words go through tiles.
      const Tensor gapped = Tensor::empty({shape[0], 304}).slice(1, 0, 301);
      const Tensor expected = call(op, inputs, {gapped})[0].to(Layout::contiguous);
      for (const std::int64_t offset : {0, 3, 4}) {
        const Tensor found = call(op, inputs, {shifted_output(shape, x.element_count(), offset)})[0];
        EXPECT_TRUE(same_floats(found, expected)) << op.name() << " at an offset of " << offset;
      }
    };
    expect_same(Uniform{.shape = shape}, {state});
    expect_same(Normal{.shape = shape}, {state});
    expect_same(Dropout{}, {x, state});
  });
}

}  // namespace
}  // namespace ranvier::expectations
