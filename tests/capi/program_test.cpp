#include <algorithm>
#include <cstdio>
#include <fstream>
#include <protozero/pbf_writer.hpp>
#include <string>

#include "capi/fixture.hpp"

namespace ranvier::test {
namespace {

using protozero::pbf_writer;

/// y = relu(x + x) and z = −y, for an f32 x of [n,2]. The numbers are those of the fields in onnx.proto.
std::string model_bytes() {
  std::string bytes;
  pbf_writer model(bytes);
  model.add_int64(1, 8);
  model.add_string(2, "maker");
  pbf_writer(model, 8).add_int64(2, 17);
  pbf_writer graph(model, 7);
  const auto add_node = [&](const char* op, const std::vector<const char*>& inputs, const char* output) {
    pbf_writer node(graph, 1);
    for (const char* input : inputs) node.add_string(1, input);
    node.add_string(2, output);
    node.add_string(4, op);
  };
  add_node("Add", {"x", "x"}, "sum");
  add_node("Relu", {"sum"}, "y");
  add_node("Neg", {"y"}, "z");
  for (const auto& [field, name] : {std::pair(11U, "x"), std::pair(12U, "y"), std::pair(12U, "z")}) {
    pbf_writer value(graph, field);
    value.add_string(1, name);
    pbf_writer type(value, 2);
    pbf_writer tensor(type, 1);
    tensor.add_int32(1, 1);
    pbf_writer shape(tensor, 2);
    pbf_writer(shape, 1).add_string(2, "n");
    pbf_writer(shape, 1).add_int64(1, 2);
  }
  graph.commit();
  return bytes;
}

class CProgram : public CInterface {
 protected:
  rv_program* load(const rv_program_options* options = nullptr) {
    return make(rv_program_destroy, rv_program_load_onnx_bytes, engine_, bytes_.data(), bytes_.size(), nullptr,
                options);
  }
  /// With its passes off, so that it has three ops and an intermediate.
  rv_program* load_unfused() {
    auto* options = make(rv_program_options_destroy, rv_program_options_create);
    ok(rv_program_options_disable_pass(options, "all"));
    ok(rv_program_options_set_string(options, "conv_algorithm", "direct"));
    return load(options);
  }

  std::string bytes_ = model_bytes();
  std::vector<float> values_{1, -2, 3, 4};
  rv_tensor* input_ = borrow(values_.data(), {2, 2}, RV_TENSOR_READ_ONLY);
};

TEST_F(CProgram, DescribesItsModel) {
  const std::string path = testing::TempDir() + "ranvier-c-program.onnx";
  std::ofstream(path, std::ios::binary) << bytes_;
  const rv_program* program = make(rv_program_destroy, rv_program_load_onnx, engine_, path.c_str(), nullptr);
  std::remove(path.c_str());

  std::size_t inputs = 0, outputs = 0, rank = 0;
  const char* text = nullptr;
  rv_dtype dtype = 0;
  const std::int64_t* shape = nullptr;
  ok(rv_program_describe(program, &inputs, &outputs));
  EXPECT_EQ(std::pair(inputs, outputs), std::pair(std::size_t{1}, std::size_t{2}));
  ok(rv_program_describe_input(program, 0, &text, &dtype, &rank, &shape));
  EXPECT_STREQ(text, "x");
  EXPECT_EQ(dtype, RV_F32);
  EXPECT_EQ(Sizes(shape, shape + rank), (Sizes{RV_OPEN_DIM, 2}));
  ok(rv_program_describe_output(program, 1, &text, nullptr, nullptr, nullptr));
  EXPECT_STREQ(text, "z");
  EXPECT_TRUE(fails(rv_program_describe_output(program, 2, &text, nullptr, nullptr, nullptr), "the index is 2"));
  ok(rv_program_get_metadata(program, "producer_name", &text));
  EXPECT_STREQ(text, "maker");
  ok(rv_program_get_metadata(program, "custom.labels", &text));
  EXPECT_EQ(text, nullptr);

  for (const auto print : {rv_program_to_string, rv_program_to_graphviz}) {
    std::string printed(4096, ' ');
    std::size_t length = 0;
    ok(print(program, printed.data(), printed.size(), &length));
    EXPECT_LT(printed.find("relu"), length);
    EXPECT_EQ(printed.starts_with("digraph"), print == rv_program_to_graphviz);
  }
}

TEST_F(CProgram, WritesTheOutputsThatAreGivenAndAllocatesTheOthers) {
  const rv_program* program = load();
  std::vector<float> y(4);
  rv_tensor* outputs[] = {borrow(y.data(), {2, 2}), nullptr};
  ok(rv_program_run(program, &input_, 1, outputs, 2, nullptr));
  EXPECT_EQ(y, (std::vector<float>{2, 0, 6, 8}));
  EXPECT_EQ(view_of(keep(outputs[1], rv_tensor_destroy)).to_vector(), (std::vector<float>{-2, 0, -6, -8}));

  rv_tensor* row = borrow(values_.data(), {1, 2});
  rv_tensor* first = nullptr;
  ok(rv_program_run(program, &row, 1, &first, 1, nullptr));
  EXPECT_EQ(view_of(keep(first, rv_tensor_destroy)).to_vector(), (std::vector<float>{2, 0}));
}

TEST_F(CProgram, CanBeCancelledAndRunAgain) {
  const rv_program* program = load_unfused();
  auto* options = make(rv_run_options_destroy, rv_run_options_create);
  int questions = 0;
  ok(rv_run_options_set_cancel(options, [](void* count) { return ++*static_cast<int*>(count) == 2; }, &questions));
  rv_tensor* output = nullptr;
  EXPECT_TRUE(fails(rv_program_run(program, &input_, 1, &output, 1, options), "cancelled", RV_CANCELLED));
  EXPECT_EQ(questions, 2);
  ASSERT_EQ(output, nullptr);
  ok(rv_program_run(program, &input_, 1, &output, 1, options));
  EXPECT_EQ(view_of(keep(output, rv_tensor_destroy)).to_vector(), (std::vector<float>{2, 0, 6, 8}));
}

TEST_F(CProgram, ReportsAndReleasesItsMemory) {
  const rv_program* program = load_unfused();
  ok(rv_program_run(program, &input_, 1, nullptr, 0, nullptr));
  std::int64_t bytes = 0;
  ok(rv_program_get_integer(program, "memory_arenas", &bytes));
  EXPECT_GE(bytes, 16);
  ok(rv_program_release_memory(program));
  ok(rv_program_get_integer(program, "memory_arenas", &bytes));
  EXPECT_EQ(bytes, 0);
  EXPECT_TRUE(fails(rv_program_get_integer(program, "memory", &bytes), "memory_constants"));
}

TEST_F(CProgram, RefusesWhatIsWrong) {
  rv_program* none = nullptr;
  EXPECT_TRUE(fails(rv_program_load_onnx(engine_, nullptr, nullptr, &none), "path is null"));
  EXPECT_EQ(rv_program_load_onnx_bytes(engine_, bytes_.data(), bytes_.size() - 3, nullptr, nullptr, &none),
            RV_INVALID_DATA);
  auto* options = make(rv_program_options_destroy, rv_program_options_create);
  EXPECT_TRUE(fails(rv_program_options_set_string(options, "conv_algorithm", "fft"), "'fft'"));
  ok(rv_program_options_disable_pass(options, "juggling"));
  EXPECT_TRUE(
      fails(rv_program_load_onnx_bytes(engine_, bytes_.data(), bytes_.size(), nullptr, options, &none), "juggling"));
  EXPECT_EQ(none, nullptr);

  const rv_program* program = load();
  rv_tensor* outputs[3] = {};
  rv_tensor* const wrong[] = {borrow(values_.data(), {1, 4}), nullptr};
  EXPECT_TRUE(fails(rv_program_run(nullptr, &input_, 1, outputs, 2, nullptr), "program is null"));
  EXPECT_TRUE(fails(rv_program_run(program, &input_, 1, outputs, 3, nullptr), "3 places"));
  EXPECT_TRUE(fails(rv_program_run(program, wrong, 1, outputs, 2, nullptr), "[1,4]"));
  EXPECT_NE(rv_program_run(program, wrong + 1, 1, outputs, 2, nullptr), RV_OK);
  EXPECT_NE(rv_program_run(program, nullptr, 0, outputs, 2, nullptr), RV_OK);
  EXPECT_EQ(std::ranges::count(outputs, nullptr), 3);
}

}  // namespace
}  // namespace ranvier::test
