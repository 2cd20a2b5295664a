// Each word has an input vector, which it uses as a centre, and an output vector. Training raises the product of a
// centre's vector with the outputs of the words around it, and lowers that with random words, the negatives.
//
// Taken a pair at a time, this is bound by memory. So the text is cut into blocks of centres that share their
// negatives, and all the products of a block are one small matmul:
//
//              ┌ its stretch of text ┐┌ negatives ┐
//              │ ▪ ■ · ■ ▪           ││ ■ ■ ■ ■ ■ │      ■ ▪  the weight of a pair in the loss
//     centres  │   ▪ ■ · ■ ▪         ││ ■ ■ ■ ■ ■ │      ·    the centre itself
//              │     ▪ ■ · ■ ▪       ││ ■ ■ ■ ■ ■ │
//
// A step takes a batch of blocks from all over the text, and is one compiled Program.
#include "skip_gram.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <ranvier/ranvier.hpp>
#include <stdexcept>

#include "progress_bar.hpp"
#include "sampler.hpp"

namespace word2vec {
namespace {

namespace rv = ranvier;

/// A larger block fetches fewer vectors for each centre, but more of its products lie outside every window.
constexpr std::int64_t block_centres = 24;
/// The vectors of so many blocks and their gradients stay in the caches. A short text takes fewer, to get enough steps.
constexpr std::int64_t most_blocks = 32;
constexpr double least_steps_per_epoch = 1000;
/// A centre's update is a sum over its context words. That of more than so many is scaled down, lest it overshoot.
constexpr double most_contexts = 6;

/// The pairs of a block: a row for each centre, and a column for each word of its stretch and then each negative.
struct Pairs {
  explicit Pairs(const Settings& settings)
      : stretch(block_centres + 2 * settings.window),
        negatives(settings.negatives * (settings.window + 1)),
        labels(rv::Tensor::zeros({stretch + negatives})) {
    rv::fill(labels.slice(0, 0, stretch), 1);
    // The original draws each centre's reach from 1 to `window`. A pair's weight is its chance of being within that,
    // so a centre's weights add up to `window` + 1 context words, and it meets the negatives of so many.
    std::vector<float> table(block_centres * (stretch + negatives), 1);
    for (std::int64_t centre = 0; centre < block_centres; ++centre) {
      float* row = table.data() + centre * (stretch + negatives);
      for (std::int64_t place = 0; place < stretch; ++place) {
        const std::int64_t distance = std::abs(place - settings.window - centre);
        const std::int64_t reaches = distance == 0 ? 0 : std::max<std::int64_t>(settings.window + 1 - distance, 0);
        row[place] = static_cast<float>(reaches) / static_cast<float>(settings.window);
      }
    }
    weights = rv::Tensor::from_values(table, {block_centres, stretch + negatives});
  }

  std::int64_t stretch, negatives;
  rv::Tensor labels, weights;
};

/// How often each of `words` is among them, as f32 [..., 1]. `tally` has an i32 zero for each word, before and after.
rv::Tensor repeats(const rv::Tensor& words, const rv::Tensor& tally) {
  const rv::Tensor list = words.reshape({-1});
  const rv::Tensor ones = rv::full_like(list, 1);
  rv::call(rv::IndexAdd{}, {tally, list, ones}, {tally});
  const rv::Tensor counts = rv::embedding(words, tally.unsqueeze(1));
  rv::call(rv::IndexAdd{.alpha = -1}, {tally, list, ones}, {tally});
  return rv::cast(counts, rv::DType::f32);
}

/// From the stretches of some blocks and the learning rate to their summed loss. It updates `inputs` in place.
rv::Program compile_step(const Settings& settings, const rv::Tensor& inputs, const rv::Tensor& noise,
                         const rv::Tensor& generator) {
  const rv::Tensor outputs = rv::Tensor::zeros(inputs.shape(), inputs.dtype());
  const rv::Tensor tally = rv::Tensor::zeros({inputs.size(0)}, rv::DType::i32);
  const Pairs pairs(settings);
  const auto random = [&] { return rv::advance_random_state(generator); };
  const auto product = [](const rv::Tensor& a, const rv::Tensor& b) {
    return rv::matmul(a, b, {}, {.output_dtype = rv::DType::f32});
  };

  const auto step = [&](rv::TensorList arguments) {
    const rv::Tensor& stretches = arguments[0];
    const rv::Tensor& rate = arguments[1];
    const rv::Dims shape{stretches.size(0), pairs.negatives};
    const rv::Tensor places = rv::uniform(random(), {.shape = shape, .high = static_cast<double>(noise.size(0))});
    const rv::Tensor negatives = rv::index_select(noise, rv::cast(places, rv::DType::i32).view({-1})).view(shape);
    const rv::Tensor centre_words = stretches.slice(1, settings.window, -settings.window);
    const rv::Tensor other_words = rv::concat({stretches, negatives}, {.axis = 1});

    const rv::Tensor centres = rv::embedding(centre_words, inputs);
    const rv::Tensor others = rv::embedding(other_words, outputs);
    const rv::Tensor scores = product(centres, others.transpose());
    const rv::Tensor labels = pairs.labels.broadcast_to(scores.shape());
    const rv::BinaryCrossEntropyWithLogits summed{.reduction = rv::Reduction::sum};
    const rv::Tensor loss = rv::binary_cross_entropy_with_logits(scores, labels, pairs.weights, {}, summed);
    const rv::Tensor slopes =
        rv::binary_cross_entropy_with_logits_backward({}, scores, labels, pairs.weights, {}, summed);

    const auto update = [&](const rv::Tensor& table, const rv::Tensor& words, const rv::Tensor& own_slopes,
                            const rv::Tensor& partners, const rv::Tensor& own_rate) {
      // A step's updates all start from the same old vectors, so the sum of a word's would overshoot. It gets the mean.
      const rv::Tensor gradients = product(own_slopes / repeats(words, tally), partners);
      // Many updates are under half a bf16 ulp, and rounding to nearest would lose them. The random state makes the
      // rounding stochastic, and so right on average. An f32 table ignores it.
      rv::sparse_sgd(own_rate, table, words.reshape({-1}), gradients.view({-1, settings.dimensions}), {}, {}, random());
    };
    update(inputs, centre_words, slopes, others, rate * std::min(most_contexts / (settings.window + 1), 1.0));
    update(outputs, other_words, slopes.transpose(), centres, rate);
    return std::vector{loss};
  };
  const rv::Port stretches{"stretches", rv::DType::i32, {rv::open_dim, pairs.stretch}};
  return rv::Graph::trace({stretches, {"rate", rv::DType::f32, {}}}, step).compile();
}

}  // namespace

rv::Tensor train(const Corpus& corpus, const Settings& settings) {
  Sampler sampler(corpus, settings.subsampling, settings.seed);
  const rv::Tensor generator = rv::random_state(settings.seed);
  const rv::Dims shape{std::ssize(corpus.words), settings.dimensions};
  const double bound = 1 / static_cast<double>(settings.dimensions);
  rv::Tensor vectors = rv::uniform(rv::advance_random_state(generator), {shape, -bound, bound, settings.dtype});
  const auto batch = std::clamp<std::int64_t>(std::lround(sampler.kept_words() / block_centres / least_steps_per_epoch),
                                              1, most_blocks);
  const rv::Program step = compile_step(settings, vectors, sampler.noise_table(), generator);

  const double untrained_loss = std::log(2) * (1 + settings.negatives);
  const auto words = static_cast<double>(corpus.text.size());
  for (std::int64_t epoch = 0; epoch < settings.epochs; ++epoch) {
    const std::string title = "epoch " + std::to_string(epoch + 1) + "/" + std::to_string(settings.epochs);
    ProgressBar progress(title, corpus.text.size(), "words");
    const rv::Tensor stretches = sampler.draw_blocks(block_centres, settings.window);
    const std::int64_t blocks = stretches.size(0);
    double total_loss = 0;
    double mean_loss = 0;  // For a context word and its negatives.
    for (std::int64_t first = 0; first < blocks; first += batch) {
      const std::int64_t end = std::min(first + batch, blocks);
      const double elapsed = (epoch + static_cast<double>(first) / blocks) / settings.epochs;
      const rv::Tensor rate = rv::Tensor::full({}, settings.learning_rate * (1 - elapsed));
      total_loss += step({stretches.slice(0, first, end), rate})[0].item();
      mean_loss = total_loss / static_cast<double>(end * block_centres * (settings.window + 1));
      progress.show(static_cast<std::size_t>(words * end / blocks), mean_loss);
    }
    const double seconds = progress.seconds();
    progress.erase();
    std::printf("%s  loss %.4f  %.0f words/s  %.3f s\n", title.c_str(), mean_loss, words / seconds, seconds);
    std::fflush(stdout);
    if (!(mean_loss < 1.1 * untrained_loss)) throw std::runtime_error("training diverged; try a lower --learning-rate");
  }
  return vectors;
}

}  // namespace word2vec
