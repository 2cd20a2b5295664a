// The checker must fail when it should, or the conformance test proves nothing.
#include "check/check.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <ranvier/error.hpp>

namespace ranvier::check {
namespace {

/// A case that has been run, so that a test can spoil its results.
struct Finished {
  explicit Finished(std::string_view text)
      : problem(parse_case(text)),
        expectation(problem),
        instance(problem, expectation.data(), Engine::cpu({.strict = false}), Placement::before_guard) {
    instance.run();
    EXPECT_EQ(failure(), "");
  }
  std::string failure(std::string_view kernel = "") const {
    return expectation.judge(instance.operands, instance.outputs, kernel).failure;
  }
  float* output() const { return instance.outputs[0].data<float>(); }

  Case problem;
  Expectation expectation;
  Instance instance;
};

constexpr std::string_view padded_conv = "conv,padding=1,algorithm=direct/f32:2x8x40x40/f32:16x8x3x3/f32:16";

TEST(Checker, CatchesOneSlightlyWrongBorderPixel) {
  const Finished run(padded_conv);
  run.output()[39] += 3e-4F;  // Far too little to move the L2 error past its limit.
  EXPECT_TRUE(run.failure().find("[0,0,0,39]") != std::string::npos) << run.failure();
  EXPECT_TRUE(run.failure().ends_with("1 of 51200 elements are wrong")) << run.failure();
  run.output()[39] += 1e-3F;
  EXPECT_NE(run.failure("winograd_4x3"), "");
}

TEST(Checker, CatchesOneWrongElementAfterAnEpilogue) {
  const Finished run("matmul/f32:30x64/f32:64x50/then:add/f32:30x50,output/then:relu/then:scale,scale=0.001");
  run.output()[77] += 1e-6F;
  EXPECT_NE(run.failure(), "");
}

TEST(Checker, CatchesAnElementThatWasNeverWritten) {
  const Finished run("relu/f32:100");
  poison(run.instance.outputs[0].slice(0, 99));
  EXPECT_TRUE(run.failure().find("[99] is") != std::string::npos) << run.failure();
}

TEST(Checker, CatchesASmallErrorInEveryElement) {
  const Finished run("matmul/f32:8x2000/f32:2000x8");
  for (int i = 0; i < 64; ++i) run.output()[i] *= 1.00002F;
  EXPECT_TRUE(run.failure().find("relative L2 error") != std::string::npos) << run.failure();
}

TEST(Checker, WantsIntegersExact) {
  const Finished run("quantized_matmul,output_dtype=i32/u8:2x900,range=200:255/i8:900x2,range=100:127");
  ++run.instance.outputs[0].data<std::int32_t>()[3];
  EXPECT_NE(run.failure(), "");
}

TEST(Checker, JudgesInputsThatTheOpChanges) {
  const Finished run("sgd,momentum=0.9/f32:1/f32:50/f32:50/f32:50");
  run.instance.operands[1].data<float>()[7] += 1e-4F;
  EXPECT_NE(run.failure(), "");
}

TEST(GuardedMemory, ShowsAWriteToAGapOrBesideTheTensor) {
  for (const int offset : {-1, 3, 7}) {
    const Tensor tensor = poisoned_tensor({DType::f32, {2, 3}, {4, 1}}, Placement::unaligned, {});
    auto* data = tensor.data<float>();
    EXPECT_TRUE(std::isnan(data[0]));
    data[2] = data[4] = 1;
    EXPECT_TRUE(surroundings_untouched(tensor, Placement::unaligned));
    data[offset] += 1;
    EXPECT_FALSE(surroundings_untouched(tensor, Placement::unaligned)) << offset;
  }
}

TEST(GuardedMemoryDeathTest, EndsTheProcessOnAReadPastEitherEnd) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto read = [](Placement placement, int offset) {
    const Tensor tensor = poisoned_tensor({DType::f32, 5, -1}, placement, {});
    return static_cast<volatile float*>(tensor.data<float>())[offset];
  };
  EXPECT_TRUE(std::isnan(read(Placement::before_guard, 0)));
  EXPECT_TRUE(std::isnan(read(Placement::after_guard, -4)));
  EXPECT_DEATH(read(Placement::before_guard, 1), "");
  EXPECT_DEATH(read(Placement::after_guard, -5), "");
}

TEST(CaseText, IsPrintedAsItWasParsed) {
  for (const char* text : {
           "conv,stride=2,padding=1x0,border=reflect/f32:1x3x8x8,strides=192x1x-24x3/f32:4x3x3x3,range=0:2.5,const/none"
           "/then:add/f32:1x4x4x3,output/then:scale,scale=1e-07,bias_after_scale=false/accumulate/seed:7",
           "copy,layout=channels_last/i8:/out:0,strides=2",
       }) {
    EXPECT_EQ(to_string(parse_case(text)), text);
  }
}

TEST(CaseText, ErrorsNameThePartAtFault) {
  for (const std::string part : {"f33:4", "f32:4y2", "f32:4,strides=1x1", "f32:4,konst", "then:nothing", "seed:-1", "",
                                 "out:3,strides=1", "f32:4,range=2:1", "then:scale,bias=much", "then:relu,slope=1"}) {
    try {
      parse_case("add/f32:4/" + part + "/f32:4");
      ADD_FAILURE() << part << " was accepted";
    } catch (const Error& error) {
      EXPECT_TRUE(std::string_view(error.what()).starts_with("in '" + part + "': ")) << error.what();
    }
  }
}

}  // namespace
}  // namespace ranvier::check
