#include "hosts/host.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <bit>
#include <csignal>
#include <iostream>
#include <protozero/pbf_writer.hpp>

namespace ranvier::test {
namespace {

constexpr std::int64_t channels = 16;
constexpr std::int64_t largest_size = 48;

Program two_layers(const Engine& engine) {
  const Tensor filters = noise({channels, channels, 3, 3}, engine);
  const Tensor weight = noise({80, channels}, engine);
  const auto model = [&](TensorList inputs) -> std::vector<Tensor> {
    const Tensor features = relu(conv(inputs[0], filters, {}, {.padding = 1}));
    return {softmax(linear(mean(features, {.axes = {2, 3}}), weight))};
  };
  return Graph::trace({{.shape = {1, channels, open_dim, open_dim}}}, model).compile(engine);
}

[[noreturn]] void exit_with_verdict(const std::function<bool()>& body) {
  alarm(60);  // Turns a hang into a failure.
  try {
    _exit(body() ? 0 : 1);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    _exit(2);
  }
}

}  // namespace

std::uint64_t digest_of(TensorList tensors) {
  std::uint64_t digest = 0;
  const auto add = [&](std::uint64_t word) { digest = (digest + word + 1) * 0x100'0000'01b3; };
  for (const Tensor& tensor : tensors) {
    if (!tensor.defined()) continue;
    for (const std::int64_t size : tensor.shape()) add(static_cast<std::uint64_t>(size));
    const Floats values = tensor.to_vector();
    add(std::hash<std::string_view>()({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)}));
  }
  return digest;
}

// The numbers are those of the fields in onnx.proto.
std::string onnx_model() {
  using protozero::pbf_writer;
  constexpr std::size_t width = 32;
  std::string bytes;
  pbf_writer model(bytes);
  model.add_int64(1, 8);
  pbf_writer(model, 8).add_int64(2, 17);
  pbf_writer graph(model, 7);
  const auto add_node = [&](const char* op, const std::vector<const char*>& inputs, const char* output) {
    pbf_writer node(graph, 1);
    for (const char* input : inputs) node.add_string(1, input);
    node.add_string(2, output);
    node.add_string(4, op);
  };
  add_node("MatMul", {"x", "w"}, "product");
  add_node("Relu", {"product"}, "hidden");
  add_node("Softmax", {"hidden"}, "y");
  for (const auto& [field, name] : {std::pair(11U, "x"), std::pair(12U, "y")}) {
    pbf_writer value(graph, field);
    value.add_string(1, name);
    pbf_writer type(value, 2);
    pbf_writer tensor(type, 1);
    tensor.add_int32(1, 1);
    pbf_writer shape(tensor, 2);
    pbf_writer(shape, 1).add_string(2, "n");
    pbf_writer(shape, 1).add_int64(1, width);
  }
  Floats values(width * width);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 7) / 8;
  pbf_writer weight(graph, 5);
  weight.add_int64(1, width);
  weight.add_int64(1, width);
  weight.add_int32(2, 1);
  weight.add_string(8, "w");
  weight.add_bytes(9, reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  weight.commit();
  graph.commit();
  return bytes;
}

Service::Service(const Engine& engine)
    : engine_(engine),
      pixels_(uniform(random_state(1, engine), {.shape = {1, largest_size, largest_size, channels}})),
      leaf_(noise({channels, channels}, engine).set_requires_grad()),
      primitive_(engine, Conv{.padding = 1},
                 {.constants = {noise({channels, channels, 3, 3}, engine)}, .epilogue = {Relu{}}}),
      program_(two_layers(engine)) {}

Tensor Service::image(std::int64_t size) const {
  return pixels_.permute({0, 3, 1, 2}).slice(2, 0, size).slice(3, 0, size);
}

std::vector<Tensor> Service::run_primitive(std::int64_t size) const { return primitive_({image(size)}); }
std::vector<Tensor> Service::run_program(std::int64_t size) const { return program_({image(size)}); }

std::vector<Tensor> Service::run_ops_and_gradients(std::int64_t size) const {
  const StreamScope scope(Stream::default_for(engine_));
  const Tensor hidden = gelu(matmul(image(size).permute({0, 2, 3, 1}), leaf_));
  const Tensor loss = sum(layer_norm(hidden) * hidden);
  const Tensor gradient = gradients({loss}, {leaf_}, {}, {.keep_saved = true})[0];
  loss.backward();  // All callers add to one gradient.
  return {loss.detach(), gradient};
}

std::uint64_t Service::run(std::int64_t size) const {
  return digest_of({run_primitive(size)[0].to(Layout::contiguous), run_program(size)[0]}) ^
         digest_of(run_ops_and_gradients(size));
}

testing::AssertionResult holds_in_a_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) exit_with_verdict(body);
  int status = -1;
  if (child < 0 || waitpid(child, &status, 0) != child) return testing::AssertionFailure() << "there is no child";
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM) return testing::AssertionFailure() << "the child hung";
  return testing::AssertionResult(status == 0) << "the child ended with status " << status;
}

void expect_in_a_new_process(const std::function<bool()>& body) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exit_with_verdict(body), testing::ExitedWithCode(0), "");
}

}  // namespace ranvier::test
