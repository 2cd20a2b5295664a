#include <cmath>
#include <cstdint>
#include <string>

#include "ops/expectations.hpp"

namespace ranvier::expectations {
namespace {

/// [1,19,...] in which every channel holds `plane`: a whole vector of channels and a tail, on every target.
Tensor image(const std::vector<float>& plane, std::int64_t height, std::int64_t width, Layout layout) {
  return copy(Tensor::from_values(plane, {1, 1, height, width}).broadcast_to({1, 19, height, width}), {layout});
}

std::vector<float> last_channel(const Tensor& tensor) { return tensor.select(1, -1).to_vector(); }

TEST(MaxPool, KeepsANanWhereverItIsAndSendsItTheGradient) {
  in_both_layouts([](Layout layout) {
    for (const std::int64_t size : {2, 3, 4}) {
      for (std::int64_t place = 0; place < size * size; ++place) {
        std::vector<float> plane(size * size, infinity);
        plane[place] = not_a_number;
        const Tensor x = image(plane, size, size, layout);
        for (const float value : max_pool(x, {.kernel = size}).to_vector()) EXPECT_TRUE(std::isnan(value));
        std::vector<float> expected(size * size, 0);
        expected[place] = 5;
        EXPECT_EQ(last_channel(max_pool_backward(image({5}, 1, 1, layout), x, {.kernel = size})), expected);
      }
    }
  });
}

TEST(MaxPool, SendsTheGradientToItsIndexInsideOrOutsideTheWindow) {
  on_every_isa([] {
    std::vector<float> values(std::size_t{2} * 83 * 13 * 17);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i * 7919 % 1009) / 7;
    const Tensor planes = Tensor::from_values(values, {2, 83, 13, 17});
    const Tensor x = planes.to(Layout::channels_last);
    for (MaxPool options : {MaxPool{.kernel = 3, .stride = 2, .padding = 1}, MaxPool{.kernel = 2},
                            MaxPool{.kernel = {2, 3}, .stride = 1, .padding = 1, .dilation = {3, 2}}}) {
      options.return_indices = true;
      const std::vector<Tensor> results = call(options, {x});
      const Tensor& gradient = results[0];
      const Tensor& places = results[1];
      std::int64_t& last = places.data<std::int64_t>()[places.element_count() - 1];
      for (const std::int64_t place : {last, std::int64_t{0}, std::int64_t{-1}}) {
        last = place;
        const std::vector<float> expected =
            max_pool_backward(gradient.to(Layout::contiguous), planes, places.to(Layout::contiguous), options)
                .to_vector();
        EXPECT_EQ(max_pool_backward(gradient, x, places, options).to_vector(), expected);
        EXPECT_EQ(max_pool_backward(gradient, x, cast(places, DType::i32), options).to_vector(), expected);
      }
      last = call(options, {x})[1].to_vector<std::int64_t>().back() + (std::int64_t{1} << 32);
      expect_error(ErrorCode::invalid_data, std::to_string(last),
                   [&] { max_pool_backward(gradient, x, places, options); });
    }
  });
}

TEST(MaxPool, SendsTheGradientToTheFirstOfEqualsAndTheLastOfNans) {
  in_both_layouts([](Layout layout) {
    const Tensor x = image({1, 7, not_a_number, 0, -infinity, -infinity,  //
                            7, 7, not_a_number, 9, -infinity, -infinity},
                           2, 6, layout);
    EXPECT_EQ(last_channel(max_pool_backward(image({1, 2, 3}, 1, 3, layout), x, {.kernel = 2})),
              (std::vector<float>{0, 1, 0, 0, 3, 0, 0, 0, 2, 0, 0, 0}));
  });
}

TEST(MaxPool, IndicesStayValidAmongNansAndInfinitiesAndGiveTheSameGradient) {
  in_both_layouts([](Layout layout) {
    std::vector<float> plane(3 * 11, -infinity);
    plane[5] = plane[16] = not_a_number;
    plane[9] = plane[20] = infinity;
    plane[10] = 0;
    const Tensor x = image(plane, 3, 11, layout);
    const Tensor dy = image({1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, 2, 6, layout);
    MaxPool options{.kernel = 3, .stride = 2, .padding = 1};
    const std::vector<float> gradient = max_pool_backward(dy, x, options).to_vector();
    for (const bool compact : {false, true}) {
      options.compact_indices = compact;
      const Tensor indices = max_pool_with_indices(x, options).indices;
      EXPECT_EQ(last_channel(indices), compact ? (std::vector<float>{4, 3, 8, 6, 5, 3, 1, 0, 2, 0, 2, 0})
                                               : (std::vector<float>{0, 1, 16, 16, 9, 9, 11, 12, 16, 16, 20, 20}));
      const Tensor from_indices = max_pool_backward(dy, Tensor::zeros({}).broadcast_to(x.shape()), indices, options);
      EXPECT_EQ(from_indices.to_vector(), gradient);
      EXPECT_TRUE(from_indices.has_layout(layout));
    }
  });
}

TEST(MaxPool, AnIndexOutOfRangeIsAnErrorThatGivesItsPosition) {
  in_both_layouts([](Layout layout) {
    const Tensor x = Tensor::zeros({1, 19, 7, 13}, DType::f32, layout);
    const auto expect_refused = [&](const MaxPool& options, DType dtype, double value, const std::string& words) {
      const Tensor dy = max_pool(x, options);
      const Tensor indices = Tensor::zeros(dy.shape(), dtype, layout);
      copy_into(indices.select(3, 4).select(2, 1).select(1, 18), Tensor::full({}, value, dtype));
      expect_error(ErrorCode::invalid_data, "indices[0,18,1,4] is " + words,
                   [&] { max_pool_backward(dy, x, indices, options); });
    };
    expect_refused({.kernel = 2}, DType::i64, 0x1p32, "4294967296, but must be -1 or a place from 0 to 90");
    expect_refused({.kernel = 2}, DType::i32, -2, "-2, but");
    expect_refused({.kernel = 2, .compact_indices = true}, DType::u8, 4, "4, but must be a tap from 0 to 3");
    expect_refused({.kernel = 3, .stride = 2, .compact_indices = true}, DType::u8, 9, "9, but");
    expect_refused({.kernel = 3, .stride = 1, .compact_indices = true}, DType::u8, 255, "255, but");
  });
}

TEST(AdaptivePool, HasUnevenWindows) {
  in_both_layouts([](Layout layout) {
    const Tensor x = image({0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, 1, 10, layout);
    EXPECT_EQ(last_channel(adaptive_avg_pool(x, {{1, 6}})), (std::vector<float>{0.5, 2, 3.5, 5.5, 7, 8.5}));
    EXPECT_EQ(last_channel(adaptive_max_pool_with_indices(x, {{1, 6}}).indices),
              (std::vector<float>{1, 3, 4, 6, 8, 9}));
  });
}

TEST(MaxPool, NeverPicksThePadding) {
  in_both_layouts([](Layout layout) {
    EXPECT_EQ(last_channel(max_pool(image({-1, -2, -3, -4}, 2, 2, layout), {.kernel = 2, .padding = 1})),
              (std::vector<float>{-1, -2, -3, -4}));
  });
}

TEST(Pool, DilatedWindowThatMissesTheInputHasTheDocumentedValue) {
  in_both_layouts([](Layout layout) {
    const Tensor x = image({3}, 1, 1, layout);
    const MaxPool largest{.kernel = 2, .padding = 1, .dilation = 2};
    const AvgPool mean{.kernel = 2, .padding = 1, .dilation = 2, .count_padding = false};
    EXPECT_EQ(last_channel(max_pool(x, largest)), std::vector<float>{-infinity});
    EXPECT_EQ(last_channel(avg_pool(x, mean)), std::vector<float>{0});
    EXPECT_EQ(last_channel(max_pool_backward(x, x, largest)), std::vector<float>{0});
    EXPECT_EQ(last_channel(avg_pool_backward(x, x, mean)), std::vector<float>{0});
  });
}

TEST(AvgPool, DoesNotCountWhatOverhangsThePadding) {
  on_every_isa([] {
    const Tensor x = Tensor::from_values<float>({1, 2, 3, 4, 5, 6, 7, 8, 9}, {1, 1, 9});
    AvgPool options{.kernel = 7, .stride = 3, .padding = 3, .ceil_mode = true};
    EXPECT_EQ(avg_pool(x, options).to_vector(), (std::vector<float>{10 / 7.0F, 4, 39 / 7.0F, 24 / 6.0F}));
    options.count_padding = false;
    EXPECT_EQ(avg_pool(x, options).to_vector(), (std::vector<float>{2.5, 4, 6.5, 8}));
  });
}

TEST(AvgPool, LongSumsLoseNothing) {
  in_both_layouts([](Layout layout) {
    for (const float value :
         avg_pool(Tensor::full({1, 3, 600, 600}, 0.48, DType::f32, layout), {.kernel = 600}).to_vector()) {
      EXPECT_NEAR(value, 0.48, 1e-6);
    }
    const Tensor infinite = Tensor::full({1, 3, 20, 20}, infinity, DType::f32, layout);
    EXPECT_EQ(avg_pool(infinite, {.kernel = 20}).to_vector(), std::vector<float>(3, infinity));
  });
}

TEST(AvgPool, NarrowTypesSumInAWideOne) {
  const StreamScope scope(
      Stream::default_for(Engine::cpu({.strict = false, .log = [](LogLevel, std::string_view) {}})));
  EXPECT_EQ(avg_pool(Tensor::full({1, 1, 64, 64}, 1, DType::f16), {.kernel = 64}).item(), 1);
}

TEST(Pool, TilesAgreeAtTheirEdges) {
  expect_conforms("max_pool,kernel=3,stride=2,padding=1/f32:1x20x101x90");
  expect_conforms("max_pool_backward,kernel=3,stride=2,padding=1/f32:1x20x51x45/f32:1x20x101x90");
  expect_conforms(
      "max_pool_backward,kernel=3,stride=2/f32:1x70x20x20,strides=28000x1x1400x70/"
      "f32:1x70x42x42,strides=123480x1x2940x70");
  expect_conforms("max_pool_backward,kernel=2,stride=3/f32:1x16x1667,strides=26672x1x16/f32:1x16x5002");
  expect_conforms("avg_pool_backward,kernel=3,stride=1,dilation=2/f32:1x16x1x2000/f32:1x16x5x2004");
  expect_conforms("avg_pool_backward,kernel=2,stride=1/f32:1x9x19x19x19/f32:1x9x20x20x20");
  for (const std::string layout : {"", ",strides=181800x1x1800x20"}) {
    const std::string options = ",kernel=3,stride=2,padding=1,return_indices=true";
    expect_conforms("max_pool" + options + "/f32:1x20x101x90" + layout);
    expect_conforms("max_pool" + options + ",compact_indices=true/f32:1x20x101x90" + layout);
  }
  expect_conforms(
      "max_pool_backward,kernel=3,stride=2,padding=2,compact_indices=true/f32:1x16x10x502,strides=0x1x8032x16/"
      "f32:1x16x17x1001,strides=0x1x16016x16/u8:1x16x10x502,strides=0x1x8032x16,range=0:8");
  expect_conforms(
      "max_pool_backward,kernel=3,stride=2,padding=1,compact_indices=true/f32:1x3x51x45/f32:1x3x101x90/"
      "u8:1x3x51x45,range=0:8");
  expect_conforms(
      "max_pool_backward,kernel=2/f32:1x40x30x30,strides=0x1x1200x40/f32:1x40x60x60,strides=0x1x2400x40/"
      "i64:1x40x30x30,range=-1:3599");
  expect_conforms("adaptive_avg_pool_backward,output_size=37x300/f32:1x16x37x300/f32:1x16x90x70");
  expect_conforms("adaptive_max_pool_backward,output_size=300x37/f32:1x16x300x37/f32:1x16x90x70");
  expect_conforms("adaptive_avg_pool_backward/f32:1x2100x1x1/f32:1x2100x7x7,strides=0x1x14700x2100");
  expect_conforms("avg_pool,kernel=7/f32:1x1500x7x7,strides=73500x1x10500x1500");
}

TEST(Pool, ErrorsNameTheCause) {
  const Tensor x = Tensor::zeros({1, 2, 4, 4});
  const auto invalid = [](const std::string& words, const std::function<void()>& action) {
    expect_error(ErrorCode::invalid_argument, words, action);
  };
  invalid("max_pool: kernel must be given", [&] { max_pool(x, {}); });
  invalid("input [4,4] must be [N,C,...]", [&] { max_pool(Tensor::zeros({4, 4}), {.kernel = 2}); });
  invalid("kernel [5,5] spans 5 on axis 2, but input [1,2,4,4] has only 4", [&] { avg_pool(x, {.kernel = 5}); });
  invalid("padding 2 on axis 3 must be less than the window", [&] { avg_pool(x, {.kernel = 2, .padding = {0, 2}}); });
  invalid("stride is [0]", [&] { max_pool(x, {.kernel = 2, .stride = 0}); });
  invalid("input [1,2,0] is empty along axis 2",
          [&] { max_pool(Tensor::zeros({1, 2, 0}), {.kernel = 2, .padding = 1}); });
  invalid("grad_output has shape [1,2,4,4], but must have [1,2,2,2]", [&] { max_pool_backward(x, x, {.kernel = 2}); });
  invalid("adaptive_avg_pool: output_size is [0]", [&] { adaptive_avg_pool(x, {0}); });
  invalid("has 257 taps, but compact indices count at most 256",
          [&] { max_pool(Tensor::zeros({1, 1, 300}), {.kernel = 257, .compact_indices = true}); });
  expect_error(ErrorCode::invalid_type, "indices [1,2,4,4] is u8, but must be i32 or i64",
               [&] { max_pool_backward(x, x, Tensor::zeros(x.shape(), DType::u8), {.kernel = 1}); });
  expect_error(ErrorCode::invalid_type, "input [1,1,4] is i32",
               [&] { max_pool(Tensor::zeros({1, 1, 4}, DType::i32), {.kernel = 2}); });
}

}  // namespace
}  // namespace ranvier::expectations
