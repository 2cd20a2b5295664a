#include "bench/notation.hpp"

#include "drivers/driver.hpp"
#include "tools/support.hpp"

namespace ranvier::tools {
namespace {

Geometry geometry_of(std::string_view line) { return jobs_of(line).at(0).geometry; }
Geometry conv(const std::string& text) { return geometry_of("--conv " + text); }

std::vector<Step> steps_of(std::string_view line) {
  const Job job = jobs_of(line).at(0);
  return workload_of(job).steps();
}

/// Those inside the clock.
std::string calls_of(std::string_view line) {
  std::string text;
  for (const Step& step : steps_of(line)) {
    if (step.phase == Phase::timed) text += to_string(step.call) + " ";
  }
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
  EXPECT_EQ(geometry_of("--matmul 5x2x3:1x3x4:5x2x4_nold").destination, (Sizes{5, 2, 4}));
  EXPECT_EQ(geometry_of("--matmul --mb=7 2x3:3x4").weights, (Sizes{3, 4}));
  EXPECT_EQ(geometry_of("--matmul --mb=7 5x2x3:5x3x4").weights, (Sizes{7, 3, 4}));
}

TEST(Notation, AnInnerProductSumsOverPixelsToo) {
  EXPECT_EQ(geometry_of("--ip mb3ic50ih4oc10").weights, (Sizes{10, 800}));
}

TEST(Notation, AKeyMayBeARealNumber) {
  const Job job = jobs_of("--bnorm ic3iw7eps1e-03").at(0);
  EXPECT_EQ(job.geometry.source(), (Sizes{2, 3, 7}));
  EXPECT_EQ(job.real("eps"), 1e-3);
  EXPECT_EQ(jobs_of("--lrn ic3ih2ls3beta0.5k2").at(0).real("beta"), 0.5);
}

TEST(Notation, ABatchSizeSparesAShapeThatIsBroadcastAlongIt) {
  EXPECT_EQ(geometry_of("--binary --mb=7 2x3:1x3").sources, (std::vector<Sizes>{{7, 3}, {1, 3}}));
  EXPECT_EQ(geometry_of("--reduction --mb=7 2x3:2x1").destination, (Sizes{7, 1}));
  EXPECT_EQ(geometry_of("--concat --mb=7 1x3:1x2").destination, (Sizes{7, 5}));
}

TEST(Notation, AnAlgorithmHasItsLongNameToo) {
  EXPECT_EQ(jobs_of("--eltwise --alg=ELTWISE_TANH_USE_DST_FOR_BWD 4").at(0).algorithm(), "tanh_dst");
  EXPECT_EQ(jobs_of("--rnn --direction=bidirectional_sum sic4").at(0).words.at("direction"), "sum");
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
           {"--brgemm", "no such driver"},
           {"--bnorm --flags=X", "any of GCHRA"},
           {"--lnorm --flags=G", "any of CHM"},
           {"--bnorm ic4ih2.5", "expected an integer"},
           {"--eltwise --alg=add", "but not 'add'"},
           {"--eltwise --stag=abx:abx 2x3", "more tags than sources"},
           {"--binary 2x3:2x4", "cannot be broadcast"},
           {"--binary --alg=select 1x3:1x3:4x3", "[4,3] does not fit"},
           {"--reduction 4x6:2x6", "some axes reduced to 1"},
           {"--resampling ic3ih4", "oh is missing"},
           {"--concat --axis=2 2x3:2x3", "has no axis 2"},
           {"--rnn l2sic4slc5", "slc5 must equal dic4"},
           {"--rnn --with-peephole=true sic4", "only vanilla_lstm"},
           {"--sum --attr-post-ops=relu 2x3", "does not take --attr-post-ops"},
           {"--conv --dir=SIDEWAYS", "not 'SIDEWAYS'"},
           {"--conv --attr-post-ops=sum:1:2", "'sum:1:2' is not supported"},
           {"--conv --attr-scales=src:per_oc", "'src:per_oc' is not supported"},
           {"--conv --mb 4", "--mb=VALUE"},
           {"--conv --wtag=abx --lnorm 2x3", "does not take --wtag"},
           {"--engine=tpu", "the engines are cpu, opencl and cuda"},
           {"--conv", "no problem"},
       }) {
    EXPECT_TRUE(contains(refusal_of(line), message)) << line;
  }
}

TEST(Options, HoldUntilResetAndListsRunEveryCombination) {
  const std::vector<Job> jobs = jobs_of("--mode=C --conv --dir=FWD_I,BWD_D --mb=1,4 ic1oc1iw3kw1 --reset ic1oc1iw5kw1");
  ASSERT_EQ(jobs.size(), 5);
  EXPECT_EQ(jobs[1].options, "--conv --dir=FWD_I --mb=4");
  EXPECT_EQ(jobs[1].geometry.source()[0], 4);
  EXPECT_EQ(jobs[2].direction, Direction::backward_data);
  EXPECT_EQ(jobs[4].options, "--conv");
  EXPECT_EQ(jobs[4].geometry.source()[0], 2);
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
  const auto input = [](std::string_view line, std::size_t i) { return steps_of(line)[0].call.inputs[i].spec.strides; };
  EXPECT_EQ(input("--conv ic3oc2ih4kh3", 0), (Dims{48, 1, 12, 3}));
  EXPECT_EQ(input("--conv --stag=abx ic3oc2ih4kh3", 0), (Dims{48, 16, 4, 1}));
  EXPECT_EQ(input("--conv --wtag=goihw g2ic4oc2ih4kh3", 1), (Dims{18, 9, 3, 1}));
  EXPECT_EQ(input("--matmul --wtag=ba 2x3:3x4", 1), (Dims{1, 3}));
}

TEST(Workload, ABiasGradientIsASecondCall) {
  EXPECT_TRUE(contains(calls_of("--conv --dir=BWD_WB ic2oc2ih4kh3"), " sum,axes=0x2x3/"));
  EXPECT_FALSE(contains(calls_of("--conv --dir=BWD_W ic2oc2ih4kh3"), "sum"));
}

TEST(Workload, AMaxPoolTrainsWithIndicesThatTheBackwardPassIsGiven) {
  EXPECT_FALSE(contains(calls_of("--pool ic2ih4kh2"), "indices"));
  EXPECT_TRUE(contains(calls_of("--pool --dir=FWD_D ic2ih4kh2"), "compact_indices=true"));
  EXPECT_TRUE(contains(calls_of("--pool --dir=BWD_D ic2ih4kh2"), "/u8:2x2x3x3"));
  EXPECT_FALSE(contains(calls_of("--pool --dir=BWD_D ic2ih4kh2"), "max_pool,"));
}

TEST(Workload, APostOpThatCannotBeFusedIsAFurtherCall) {
  EXPECT_EQ(steps_of("--matmul --attr-post-ops=gelu_erf+max:f32 2x3:3x4").size(), 1);
  EXPECT_EQ(steps_of("--matmul --attr-post-ops=relu+gt:f32+relu 2x3:3x4").size(), 3);
}

TEST(Workload, ConstantsThatAreBothZeroMeanTheUsualOnes) {
  EXPECT_EQ(calls_of("--eltwise --alg=hardswish 4").substr(0, 11), "hard_swish/");
  EXPECT_TRUE(contains(calls_of("--eltwise --alg=hardswish --alpha=0.25 4"), "hard_swish,alpha=0.25,beta=0/"));
}

}  // namespace
}  // namespace ranvier::tools
