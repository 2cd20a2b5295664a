#include "bench/notation.hpp"

#include "bench/workload.hpp"
#include "tools/support.hpp"

namespace ranvier::tools {
namespace {

Geometry conv(std::string_view text) { return parse_problem(Driver::conv, text); }

std::string calls_of(std::string_view line) {
  std::string text;
  for (const Step& step : steps_of(jobs_of(line).at(0))) text += to_string(step.call) + " ";
  return text;
}

TEST(Notation, OneAxisGivenMeansALineASquareOrACube) {
  EXPECT_EQ(conv("ic3oc4iw9kw3").destination, (Sizes{2, 4, 7}));
  EXPECT_EQ(conv("ic3oc4ih9kh3").destination, (Sizes{2, 4, 7, 7}));
  EXPECT_EQ(conv("ic3oc4id9kd3").destination, (Sizes{2, 4, 7, 7, 7}));
  EXPECT_EQ(conv("kw2iw5_ih9kh3_oc4ic3mb1").destination, (Sizes{1, 4, 7, 4}));
}

TEST(Notation, PaddingFollowsFromTheOutputAndMayBeUnevenOrNegative) {
  const Window stem = conv("ic3oc64_ih224oh112kh7sh2").window;
  EXPECT_EQ(stem.padding, (Sizes{2, 2}));
  EXPECT_EQ(stem.padding_end, (Sizes{3, 3}));
  EXPECT_EQ(conv("ic1oc1_iw56kw1sw2").window.padding_end, Sizes{-1});
}

TEST(Notation, ADilationOfZeroIsDense) {
  EXPECT_EQ(conv("ic1oc1iw20kw3dw0").destination.back(), 18);
  EXPECT_EQ(conv("ic1oc1iw20kw3dw1").destination.back(), 16);
}

TEST(Notation, ChannelsAreTotalsOverGroupsAndTheNameRunsToTheEnd) {
  const Geometry geometry = conv("g4ic8oc12ih5kh3_n\"net:ic9*2\"");
  EXPECT_EQ(geometry.weights, (Sizes{12, 2, 3, 3}));
  EXPECT_EQ(geometry.name, "net:ic9*2");
}

TEST(Notation, MatmulBroadcastsItsBatchAndAcceptsTheResultOfOldLogs) {
  EXPECT_EQ(parse_problem(Driver::matmul, "5x2x3:1x3x4:5x2x4_nold").destination, (Sizes{5, 2, 4}));
  EXPECT_EQ(parse_problem(Driver::matmul, "2x3:3x4", 7).weights, (Sizes{3, 4}));
  EXPECT_EQ(parse_problem(Driver::matmul, "5x2x3:5x3x4", 7).weights, (Sizes{7, 3, 4}));
}

TEST(Notation, AnInnerProductSumsOverPixelsToo) {
  EXPECT_EQ(parse_problem(Driver::inner_product, "mb3ic50ih4oc10").weights, (Sizes{10, 800}));
}

TEST(Notation, TagsListTheAxesFromOutermostToInnermost) {
  EXPECT_EQ(order_of("axb", 4), (Dims{0, 2, 3, 1}));
  EXPECT_EQ(order_of("abx", 1), Dims{0});
  EXPECT_EQ(order_of(parse_tag("hwio"), 4), (Dims{2, 3, 1, 0}));
  EXPECT_EQ(parse_tag("aBcd16b"), "any");
  EXPECT_THROW(order_of("abc", 4), Error);
  EXPECT_THROW(order_of("abbd", 4), Error);
}

TEST(Notation, AMistakeIsNamed) {
  for (const auto& [line, message] : std::initializer_list<std::pair<const char*, const char*>>{
           {"--conv ic3ih8kh3", "oc is missing"},
           {"--conv ic3oc4ih8kh3iw8", "kw is missing"},
           {"--conv ic3oc4ic5ih8kh3", "ic is given twice"},
           {"--conv ic3oc4ih8kh3zz1", "no key zz"},
           {"--conv ic3oc4ih8kh3sh0", "sh is 0"},
           {"--conv ic3oc4ih2kh5", "does not fit in ih2"},
           {"--conv g2ic3oc4ih8kh3", "g2 must divide"},
           {"--conv ic99999999999999999999oc4ih8kh3", "too large"},
           {"--pool ic3oc3ih8kh2", "--pool has no key oc"},
           {"--matmul 2x3:4x5", "3 columns, but the right side has 4 rows"},
           {"--matmul 2x3:3x5:2x6", "the result is [2,5]"},
           {"--matmul 2x3", "two shapes"},
           {"--lnorm 2x-3", "cannot be -3"},
           {"2x3:3x4", "a driver"},
           {"--rnn", "no such driver"},
           {"--conv --dir=SIDEWAYS", "not 'SIDEWAYS'"},
           {"--conv --attr-post-ops=sum:0.5", "'sum:0.5' is not supported"},
           {"--conv --attr-scales=src:common", "no such option"},
           {"--conv --mb 4", "--mb=VALUE"},
           {"--conv --wtag=abx --lnorm 2x3", "does not take --wtag"},
           {"--engine=tpu", "only the engine cpu"},
           {"--conv", "no problem"},
       }) {
    EXPECT_TRUE(contains(refusal_of(line), message)) << line;
  }
}

TEST(Options, HoldUntilResetAndListsRunEveryCombination) {
  const std::vector<Job> jobs = jobs_of("--mode=C --conv --dir=FWD_I,BWD_D --mb=1,4 ic1oc1iw3kw1 --reset ic1oc1iw5kw1");
  ASSERT_EQ(jobs.size(), 5);
  EXPECT_EQ(jobs[1].options, "--conv --dir=FWD_I --mb=4");
  EXPECT_EQ(jobs[1].geometry.source[0], 4);
  EXPECT_EQ(jobs[2].direction, Direction::backward_data);
  EXPECT_EQ(jobs[4].options, "--conv");
  EXPECT_EQ(jobs[4].geometry.source[0], 2);
  EXPECT_TRUE(jobs[4].check);
}

TEST(Workload, OnlyInferenceWithUnbatchedWeightsHasConstants) {
  EXPECT_TRUE(contains(calls_of("--conv ic2oc2ih4kh3"), "const"));
  EXPECT_TRUE(contains(calls_of("--matmul 2x3:3x4"), "const"));
  EXPECT_FALSE(contains(calls_of("--conv --dir=FWD_B ic2oc2ih4kh3"), "const"));
  EXPECT_FALSE(contains(calls_of("--matmul --dir=FWD_D 2x3:3x4"), "const"));
  EXPECT_FALSE(contains(calls_of("--matmul 5x2x3:5x3x4"), "const"));
}

TEST(Workload, AnyIsChannelsLastAndTagsSetTheStrides) {
  const auto input = [](std::string_view line, std::size_t i) {
    return steps_of(jobs_of(line)[0])[0].call.inputs[i].spec.strides;
  };
  EXPECT_EQ(input("--conv ic3oc2ih4kh3", 0), (Dims{48, 1, 12, 3}));
  EXPECT_EQ(input("--conv --stag=abx ic3oc2ih4kh3", 0), (Dims{48, 16, 4, 1}));
  EXPECT_EQ(input("--conv --wtag=goihw g2ic4oc2ih4kh3", 1), (Dims{18, 9, 3, 1}));
  EXPECT_EQ(input("--matmul --wtag=ba 2x3:3x4", 1), (Dims{1, 3}));
}

TEST(Workload, ABiasGradientIsASecondCall) {
  EXPECT_TRUE(contains(calls_of("--conv --dir=BWD_WB ic2oc2ih4kh3"), " sum,axes=0x2x3/"));
  EXPECT_FALSE(contains(calls_of("--conv --dir=BWD_W ic2oc2ih4kh3"), "sum"));
}

}  // namespace
}  // namespace ranvier::tools
