#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "ops/expectations.hpp"

namespace ranvier::expectations {
namespace {

using Values = std::vector<float>;

Tensor tokens(const Dims& shape, std::int64_t seed) {
  return uniform(random_state(seed), {.shape = shape, .low = -1, .high = 1});
}

Tensor lengths_of(const std::vector<std::int64_t>& lengths) { return Tensor::from_values(lengths, lengths.size()); }

void expect_all_near(const Tensor& found, const Tensor& expected, double tolerance = 2e-6) {
  ASSERT_EQ(found.shape(), expected.shape());
  const Values a = found.to_vector();
  const Values b = expected.to_vector();
  for (std::size_t i = 0; i < a.size(); ++i) ASSERT_NEAR(a[i], b[i], tolerance) << "element " << i;
}

void expect_all_are(const Tensor& tensor, float value) {
  EXPECT_EQ(tensor.to_vector(), Values(static_cast<std::size_t>(tensor.element_count()), value));
}

/// Few queries have a kernel of their own.
void with_few_and_many_queries(const std::function<void(std::int64_t queries)>& test) {
  on_every_isa([&] {
    for (const std::int64_t queries : {3, 70}) {
      SCOPED_TRACE(queries);
      test(queries);
    }
  });
}

TEST(Attention, AQueryWithEveryKeyMaskedGivesZerosAndHasNoGradient) {
  with_few_and_many_queries([](std::int64_t queries) {
    const Tensor q = tokens({1, 1, queries, 8}, 1);
    const Tensor k = tokens({1, 1, 800, 8}, 2);
    const Tensor boolean = Tensor::full({queries, 1}, 1, DType::boolean);
    const Tensor additive = Tensor::zeros({queries, 1});
    boolean.data<bool>()[1] = false;
    additive.data<float>()[1] = -infinity;
    for (const Tensor& mask : {boolean, additive}) {
      const AttentionResult result = attention_with_statistics(q, k, k, {mask});
      expect_all_are(result.output.select(2, 1), 0);
      expect_all_are(result.log_sum_exp.select(2, 1), -infinity);
      expect_all_near(result.output.select(2, 2), attention(q, k, k).select(2, 2));
      const AttentionGradients gradients = attention_backward(q, q, k, k, result, {mask});
      expect_all_are(gradients.query.select(2, 1), 0);
      for (const float value : add(gradients.key, gradients.value).to_vector()) ASSERT_TRUE(std::isfinite(value));
    }
    expect_all_are(attention(q, k, k, {Tensor::zeros({}, DType::boolean)}), 0);
  });
}

TEST(Attention, AWindowOfTenAmong640KeysAveragesTheLastTenValues) {
  on_every_isa([] {
    Values positions(640);
    Values means(640);
    for (std::size_t i = 0; i < positions.size(); ++i) {
      positions[i] = static_cast<float>(i);
      means[i] = (std::max(positions[i] - 9, 0.0F) + positions[i]) / 2;
    }
    const Dims shape{1, 1, 640, 1};
    const Tensor y = attention(Tensor::zeros(shape), tokens(shape, 1), Tensor::from_values(positions, shape), {},
                               {.causal = true, .window = 10});
    expect_all_near(y, Tensor::from_values(means, shape), 1e-4);
  });
}

TEST(Attention, ANanQuerySpoilsItsOwnOutputAlone) {
  with_few_and_many_queries([](std::int64_t queries) {
    const Tensor q = tokens({1, 1, queries, 8}, 1);
    q.data<float>()[8 + 5] = not_a_number;
    for (const std::int64_t keys : {1, 800}) {
      const Tensor k = tokens({1, 1, keys, 8}, 2);
      const AttentionResult result = attention_with_statistics(q, k, k);
      const Values y = result.output.to_vector();
      for (std::size_t i = 0; i < y.size(); ++i) ASSERT_EQ(std::isnan(y[i]), i / 8 == 1) << i;
      EXPECT_TRUE(std::isnan(result.log_sum_exp.to_vector()[1]));
      EXPECT_TRUE(std::isnan(attention_backward(q, q, k, k, result).query.to_vector()[8]));
    }
  });
}

TEST(Attention, ANanKeyIsNotLostAmongOthers) {
  with_few_and_many_queries([](std::int64_t queries) {
    for (const std::int64_t place : {0, 300, 799}) {
      const Tensor k = tokens({1, 1, 800, 1}, 2);
      k.data<float>()[place] = not_a_number;
      const Tensor y = attention(tokens({1, 1, queries, 1}, 1), k, tokens(k.shape(), 3));
      for (const float value : y.to_vector()) ASSERT_TRUE(std::isnan(value)) << place;
    }
  });
}

TEST(Attention, AHugeFiniteMaskOnEveryKeyGivesEqualWeightsInBothDirections) {
  with_few_and_many_queries([](std::int64_t queries) {
    const Tensor q = tokens({1, 1, queries, 8}, 1);
    const Tensor k = tokens({1, 1, 200, 8}, 2);
    const Tensor zeros = Tensor::zeros(q.shape());
    const AttentionResult equal = attention_with_statistics(zeros, k, k);
    for (const double term : {-1e30, double{std::numeric_limits<float>::lowest()}}) {
      const AttentionMasks masks{Tensor::full({}, term)};
      const AttentionResult result = attention_with_statistics(q, k, k, masks);
      expect_all_near(result.output, equal.output);
      expect_all_near(attention_backward(q, q, k, k, result, masks).value,
                      attention_backward(q, zeros, k, k, equal).value);
    }
  });
}

TEST(Attention, HugeScoresPickOneValue) {
  with_few_and_many_queries([](std::int64_t queries) {
    const Tensor k = tokens({1, 1, 800, 1}, 2);
    const Values keys = k.to_vector();
    expect_all_are(attention(Tensor::full({1, 1, queries, 1}, 1e30), k, k), std::ranges::max(keys));
  });
}

TEST(Attention, NeverReadsTokensBeyondTheLengths) {
  with_few_and_many_queries([](std::int64_t queries) {
    const auto padded = [](const Tensor& real) {
      return concat({real, Tensor::full({1, real.size(1), 40, 8}, not_a_number)}, {.axis = 2});
    };
    const auto expect_padded = [](const Tensor& found, const Tensor& real) {
      expect_all_near(found.slice(2, 0, real.size(2)), real, 1e-5);
      expect_all_are(found.slice(2, real.size(2)), 0);
    };
    const Tensor q = tokens({1, 2, queries, 8}, 1);
    const Tensor k = tokens({1, 1, 150, 8}, 2);
    const Attention options{.causal = true, .align_ends = true};
    const AttentionResult real = attention_with_statistics(q, k, k, {}, options);
    const AttentionGradients real_gradients = attention_backward(q, q, k, k, real, {}, options);

    expect_all_near(attention(q, padded(k), padded(k), {.key_lengths = lengths_of({150})}, options), real.output);
    const AttentionMasks masks{.query_lengths = lengths_of({queries}), .key_lengths = lengths_of({150})};
    const AttentionResult result = attention_with_statistics(padded(q), padded(k), padded(k), masks, options);
    expect_padded(result.output, real.output);
    const AttentionGradients gradients =
        attention_backward(padded(q), padded(q), padded(k), padded(k), result, masks, options);
    expect_padded(gradients.query, real_gradients.query);
    expect_padded(gradients.key, real_gradients.key);
    expect_padded(gradients.value, real_gradients.value);
  });
}

TEST(Attention, DecodingAgainstACacheRepeatsTheRowsOfCausalAttention) {
  on_every_isa([] {
    const Tensor q = tokens({1, 4, 800, 16}, 1);
    const Tensor k = tokens({1, 800, 2, 16}, 2).transpose(1, 2);
    const Tensor v = tokens({1, 2, 800, 16}, 3);
    const Tensor all = attention(q, k, v, {}, {.causal = true});
    for (const std::int64_t filled : {2, 192, 193, 777}) {
      for (const std::int64_t fresh : {1, 2}) {
        const Tensor y = attention(q.slice(2, filled - fresh, filled), k, v, {.key_lengths = lengths_of({filled})},
                                   {.causal = true, .align_ends = true});
        expect_all_near(y, all.slice(2, filled - fresh, filled));
      }
    }
  });
}

TEST(Attention, BlocksThatShareATaskHaveTheBitsThatTheyHaveAlone) {
  const Tensor q = tokens({1, 1, 4160, 16}, 1);
  const Tensor k = tokens({1, 1, 40000, 16}, 2);
  const auto on = [&](int threads) {
    const StreamScope scope(Stream::default_for(Engine::cpu({.threads = threads, .strict = true})));
    return attention(q, k, k, {}, {.window = 100, .align_ends = true}).to_vector();
  };
  EXPECT_TRUE(on(1) == on(9));
}

TEST(Attention, LargerProblemsConformOnAnyNumberOfThreads) {
  const auto expect_both_conform = [](const std::string& options, const std::string& queries, const std::string& keys,
                                      const std::string& features, const std::string& masks = "") {
    const std::string q = "/f32:" + queries + "x" + features;
    const std::string k = "/f32:" + keys + "x" + features;
    expect_conforms("attention" + options + q + k + k + masks);
    expect_conforms("attention_backward" + options + q + q + k + k + q + "/f32:" + queries + ",range=3:5" + masks);
  };
  expect_both_conform(",causal=true", "1x2x260", "1x1x260", "32", "/f32:260x260");
  expect_both_conform(",window=70", "2x1x300", "2x1x400", "16", "/none/i64:2,range=200:300/i32:2,range=200:400");
  expect_both_conform("", "1x1x40", "1x1x2500", "70");
  expect_both_conform("", "1x5x1", "1x1x900", "128");
}

TEST(Attention, ScratchGrowsNoFasterThanTheSequence) {
  const auto scratch_for = [](std::int64_t length) {
    const Engine engine = Engine::cpu({.threads = 2});
    const TensorSpec x{DType::f32, {1, 1, length, 64}};
    const std::vector<TensorSpec> inputs{x, x, x, x, x, {DType::f32, {1, 1, length}}};
    return Primitive(engine, Attention{}).explain({x, x, x}).scratch_bytes +
           Primitive(engine, AttentionBackward{}).explain(inputs).scratch_bytes;
  };
  EXPECT_LT(scratch_for(1 << 20), 16 << 20);
}

TEST(Attention, ALengthOutOfRangeIsAnErrorBeforeAnythingIsWritten) {
  on_every_isa([] {
    const Tensor x = tokens({2, 1, 5, 4}, 1);
    const Tensor y = Tensor::full(x.shape(), 7);
    expect_error(ErrorCode::invalid_data, "attention: key_lengths[1] is 6, but must be from 0 to 5",
                 [&] { call(Attention{}, {x, x, x, {}, {}, lengths_of({5, 6})}, {y}); });
    expect_all_are(y, 7);
    expect_error(ErrorCode::invalid_data, "attention_backward: query_lengths[0] is -1", [&] {
      attention_backward(x, x, x, x, attention_with_statistics(x, x, x), {.query_lengths = lengths_of({-1, 2})});
    });
  });
}

TEST(Attention, NamesWhatIsWrongWithItsArguments) {
  const Tensor q = Tensor::zeros({2, 4, 5, 8});
  const auto expect_invalid = [](const std::string& words, const std::function<void()>& action) {
    expect_error(ErrorCode::invalid_argument, words, action);
  };
  expect_invalid("must each be [batch,heads,tokens,features]", [&] { attention(q.select(0, 0), q, q); });
  expect_invalid("key has shape [2,4,5,7], but must have [2,4,5,8]", [&] { attention(q, q.slice(3, 1), q); });
  expect_invalid("value has shape [2,4,4,8], but must have [2,4,5,8]", [&] { attention(q, q, q.slice(2, 1)); });
  expect_invalid("has 4 heads, which must be a multiple of the 3", [&] { attention(q, q.slice(1, 1), q.slice(1, 1)); });
  expect_invalid("mask [2,5] cannot be broadcast", [&] { attention(q, q, q, {Tensor::zeros({2, 5})}); });
  expect_invalid("key_lengths has shape [3]", [&] { attention(q, q, q, {.key_lengths = lengths_of({1, 2, 3})}); });
  expect_invalid("window must be at least 1, but is 0", [&] { attention(q, q, q, {}, {.window = 0}); });
  expect_invalid("log_sum_exp has shape [2,4,5,8]", [&] { attention_backward(q, q, q, q, {q, q}); });
  expect_error(ErrorCode::invalid_type, "mask [5] is i64",
               [&] { attention(q, q, q, {Tensor::zeros({5}, DType::i64)}); });
}

TEST(RotaryEmbedding, PairsHalvesOrNeighboursAndCopiesTheRest) {
  on_every_isa([] {
    const Tensor x = Tensor::from_values<float>({1, 2, 3, 4, 5}, {1, 1, 1, 5});
    // Position 1 turns the first pair by a quarter and the second by a half.
    const Tensor cosines = Tensor::from_values<float>({1, 1, 0, -1}, {2, 2});
    const Tensor sines = Tensor::from_values<float>({0, 0, 1, 0}, {2, 2});
    const Tensor at = lengths_of({1});
    EXPECT_EQ(rotary_embedding(x, cosines, sines, at).to_vector(), (Values{-3, -2, 1, -4, 5}));
    const Tensor y = rotary_embedding(x, cosines, sines, at, {.interleaved = true});
    EXPECT_EQ(y.to_vector(), (Values{-2, 1, -3, -4, 5}));
    EXPECT_EQ(rotary_embedding_backward(y, cosines, sines, at, {.interleaved = true}).to_vector(), x.to_vector());
  });
}

TEST(RotaryEmbedding, SharesALargeTensorAmongThreads) {
  expect_conforms("rotary_embedding/f32:2x3x150x64,strides=28800x9600x1x150/f32:9x24/f32:9x24/i32:2x150,range=0:8");
}

TEST(RotaryEmbedding, NamesAPositionOutsideTheTablesAndWritesNothing) {
  on_every_isa([] {
    const Tensor x = Tensor::full({2, 1, 2, 4}, 7);
    const Tensor table = Tensor::zeros({3, 2});
    const Tensor positions = lengths_of({0, 1, 3, 2}).view({2, 2});
    expect_error(ErrorCode::invalid_data, "positions[1,0] is 3, but must be at least 0 and below the tables' 3 rows",
                 [&] { call(RotaryEmbedding{}, {x, table, table, positions}, {x}); });
    expect_all_are(x, 7);
    expect_error(ErrorCode::invalid_argument, "without positions, cosines [3,2] must have a row for each",
                 [&] { rotary_embedding(x, table, table); });
    expect_error(ErrorCode::invalid_argument, "turn 2 pairs of features, but input [2,1,2,3] has only 3",
                 [&] { rotary_embedding(x.slice(3, 1), table, table, positions); });
  });
}

}  // namespace
}  // namespace ranvier::expectations
