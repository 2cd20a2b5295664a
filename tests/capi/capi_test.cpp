#include <ranvier/ranvier.h>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <string>
#include <thread>

#include "capi/fixture.hpp"
#include "core/support.hpp"

namespace ranvier::test {
namespace {

TEST_F(CInterface, ListsEveryOpWithTheSignatureThatCppSees) {
  EXPECT_EQ(rv_version(), version());
  std::size_t count = 0, inputs = 0, outputs = 0, options = 0, choices = 0;
  const char *name = nullptr, *doc = nullptr;
  std::uint32_t flags = 0;
  rv_option_type type = -1;
  ok(rv_op_count(&count));
  ASSERT_EQ(count, op_names().size());
  EXPECT_TRUE(fails(rv_op_name(count, &name), "the index is"));
  for (std::size_t index = 0; index < count; ++index) {
    ok(rv_op_name(index, &name));
    const OpSchema& schema = Op(op_names()[index]).schema();
    const rv_op* each = op(name);
    ok(rv_op_describe(each, &name, &doc, &inputs, &outputs, &options));
    EXPECT_TRUE(name == schema.name && doc == schema.doc) << name;
    ASSERT_TRUE(inputs == schema.inputs.size() && outputs == schema.outputs.size() && options == schema.options.size());
    for (std::size_t i = 0; i < inputs + outputs; ++i) {
      const OperandSchema& operand = i < inputs ? schema.inputs[i] : schema.outputs[i - inputs];
      ok(i < inputs ? rv_op_describe_input(each, i, &name, &doc, &flags)
                    : rv_op_describe_output(each, i - inputs, &name, &doc, &flags));
      EXPECT_TRUE(name == operand.name && doc == operand.doc) << name;
      EXPECT_EQ(flags, operand.optional + 2U * operand.list + 4U * operand.mutated + 8U * operand.shape_only);
    }
    for (std::size_t i = 0; i < options; ++i) {
      const OptionSchema& option = schema.options[i];
      ok(rv_op_describe_option(each, i, &name, nullptr, &flags, &type, &choices));
      EXPECT_TRUE(name == option.name && OptionType{type} == option.type && (flags != 0) == option.optional) << name;
      ASSERT_EQ(choices, option.choices.size());
      for (std::size_t choice = 0; choice < choices; ++choice) {
        ok(rv_op_describe_choice(each, i, choice, &name));
        EXPECT_EQ(name, option.choices[choice]);
      }
    }
  }
}

TEST_F(CInterface, SetsAndGetsOptionsByName) {
  rv_op *conv = op("conv"), *copy = op("copy"), *norm = op("layer_norm");
  const std::int64_t stride[] = {2, 3};
  ok(rv_op_set_integers(conv, "stride", stride, 2));
  ok(rv_op_set_integer(conv, "groups", 4));
  ok(rv_op_set_boolean(conv, "same_padding", true));
  ok(rv_op_set_choice(conv, "border", "reflect"));
  ok(rv_op_set_real(norm, "epsilon", 0.25));

  std::int64_t integers[2] = {}, groups = 0;
  std::size_t count = 0;
  bool flag = false;
  double real = 0;
  const char* choice = nullptr;
  ok(rv_op_get_integers(conv, "stride", integers, 1, &count));
  ok(rv_op_get_integer(conv, "groups", &groups));
  ok(rv_op_get_boolean(conv, "same_padding", &flag));
  ok(rv_op_get_choice(conv, "border", &choice));
  ok(rv_op_get_real(norm, "epsilon", &real));
  EXPECT_EQ((Sizes{integers[0], integers[1], groups, flag}), (Sizes{2, 0, 4, 1}));
  EXPECT_EQ(count, 2U);
  EXPECT_STREQ(choice, "reflect");
  EXPECT_EQ(real, 0.25);

  char text[12];
  ok(rv_op_to_string(conv, text, sizeof text, &count));
  EXPECT_STREQ(text, "conv(stride");
  EXPECT_EQ(count, std::string("conv(stride=[2,3], groups=4, same_padding=true, border=reflect)").size());

  ok(rv_op_set_choice(copy, "layout", "channels_last"));
  ok(rv_op_unset(copy, "layout"));
  ok(rv_op_is_set(copy, "layout", &flag));
  EXPECT_FALSE(flag);
  EXPECT_TRUE(fails(rv_op_get_choice(copy, "layout", &choice), "layout is unset"));
  EXPECT_TRUE(fails(rv_op_set_integer(conv, "%s", 1), "no option '%s'"));
  EXPECT_TRUE(fails(rv_op_set_real(conv, "groups", 1.5), "must be an integer", RV_INVALID_TYPE));
  EXPECT_TRUE(fails(rv_op_get_real(conv, "groups", &real), "not a real number", RV_INVALID_TYPE));
}

TEST_F(CInterface, RefusesNullAndNonsenseWithoutTouchingResults) {
  const std::int64_t shape[9] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
  rv_tensor* tensor = nullptr;
  rv_op* no_op = nullptr;
  rv_engine* no_engine = nullptr;
  rv_primitive* relu = primitive(op("relu"));
  rv_engine_options* options = make(rv_engine_options_destroy, rv_engine_options_create);
  EXPECT_TRUE(fails(rv_op_create(nullptr, &no_op), "rv_op_create: name is null"));
  EXPECT_TRUE(fails(rv_op_create("relu", nullptr), "op is null"));
  EXPECT_TRUE(fails(rv_op_create(std::string(9000, 'x').c_str(), &no_op), "there is no op 'xxx"));
  EXPECT_TRUE(fails(rv_engine_create("abacus", nullptr, &no_engine), "kind is 'abacus'"));
  EXPECT_TRUE(fails(rv_engine_options_set_integer(options, "threads", 1LL << 32), "threads is 4294967296"));
  EXPECT_TRUE(fails(rv_engine_options_set_integer(options, "colour", 1), "name is 'colour'"));
  EXPECT_TRUE(fails(rv_engine_options_set_executor(options, nullptr, nullptr), "executor is null"));
  EXPECT_TRUE(fails(rv_tensor_create(nullptr, RV_F32, 1, shape, nullptr, &tensor), "engine is null"));
  EXPECT_TRUE(fails(rv_tensor_create(engine_, RV_F32, 1, nullptr, nullptr, &tensor), "shape is null"));
  EXPECT_TRUE(fails(rv_tensor_create(engine_, RV_F32, 9, shape, nullptr, &tensor), "rank is 9"));
  EXPECT_TRUE(fails(rv_tensor_create(engine_, 257, 1, shape, nullptr, &tensor), "dtype is 257", RV_INVALID_TYPE));
  EXPECT_TRUE(fails(rv_primitive_run(nullptr, stream_, &tensor, 1, &tensor, 1, nullptr), "primitive is null"));
  EXPECT_TRUE(fails(rv_primitive_run(relu, nullptr, &tensor, 1, &tensor, 1, nullptr), "stream is null"));
  EXPECT_TRUE(fails(rv_primitive_run(relu, stream_, nullptr, 1, &tensor, 1, nullptr), "inputs is null"));
  EXPECT_TRUE(fails(rv_primitive_run(relu, stream_, &tensor, 1, &tensor, 1, nullptr), "relu: "));
  EXPECT_TRUE(fails(rv_call(stream_, nullptr, nullptr, 0, &tensor, 1), "op is null"));
  EXPECT_TRUE(fails(rv_event_wait(nullptr), "event is null"));
  EXPECT_TRUE(!tensor && !no_op && !no_engine);
  rv_tensor_destroy(nullptr);

  std::thread([] {
    EXPECT_STREQ(rv_last_error(), "");
    EXPECT_TRUE(fails(rv_stream_wait(nullptr), "stream is null"));
  }).join();
  EXPECT_STREQ(rv_last_error(), "rv_event_wait: event is null");
}

TEST_F(CInterface, ReleasesBorrowedMemoryOnceAfterItsLastView) {
  float values[4] = {1, 2, 3, 4};
  const std::int64_t four = 4, two = 2, negative = -4;
  int releases = 0;
  const auto release = [](void* count) { ++*static_cast<int*>(count); };
  rv_tensor *whole = nullptr, *view = nullptr;
  EXPECT_TRUE(fails(rv_tensor_borrow(engine_, values, RV_F32, 1, &negative, nullptr, 0, release, &releases, &whole),
                    "negative"));
  ok(rv_tensor_borrow(engine_, values, RV_F32, 1, &four, nullptr, RV_TENSOR_READ_ONLY, release, &releases, &whole));
  EXPECT_EQ(rv_tensor_as_strided(whole, 1, &two, &two, 2, &view), RV_INVALID_ARGUMENT);
  ok(rv_tensor_as_strided(whole, 1, &two, &two, 1, &view));
  rv_tensor_destroy(whole);

  const void* first = nullptr;
  void* writable = nullptr;
  const std::int64_t* strides = nullptr;
  std::uint32_t flags = 0;
  ok(rv_tensor_data(view, &first));
  ok(rv_tensor_describe(view, nullptr, nullptr, nullptr, &strides, &flags));
  EXPECT_TRUE(first == values + 1 && strides[0] == 2 && flags == RV_TENSOR_READ_ONLY);
  EXPECT_TRUE(fails(rv_tensor_mutable_data(view, &writable), "read-only"));
  EXPECT_TRUE(fails(rv_call(stream_, op("relu"), &view, 1, &view, 1), "read-only"));
  EXPECT_EQ(releases, 0);
  rv_tensor_destroy(view);
  EXPECT_EQ(releases, 1);
}

TEST_F(CInterface, CallsAnOpWithManyInputsAndAllocatesItsOutput) {
  const Tensor values = counting({40});
  std::vector<rv_tensor*> parts;
  for (int i = 0; i < 40; ++i) parts.push_back(borrow(values.data<float>() + i, {1}));
  rv_tensor* joined = nullptr;
  ok(rv_call(stream_, op("concat"), parts.data(), parts.size(), &joined, 1));
  void* data = nullptr;
  ok(rv_tensor_mutable_data(keep(joined, rv_tensor_destroy), &data));
  EXPECT_EQ(Tensor::borrow(static_cast<float*>(data), {40}).to_vector(), values.to_vector());
}

TEST_F(CInterface, FillsAListOfOutputsOfWhichAnyMayBeGivenOrDropped) {
  rv_op* split = op("split");
  const Sizes sizes{1, 2, 1, 1, 1, 1, 1, 1, 3};
  ok(rv_op_set_integers(split, "sizes", sizes.data(), sizes.size()));
  const float values[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  float second[2] = {};
  rv_tensor* input = borrow(values, {12});
  std::vector<rv_tensor*> outputs(9);
  rv_tensor* given = outputs[1] = borrow(second, {2});
  ok(rv_call(stream_, split, &input, 1, outputs.data(), 9));
  EXPECT_EQ(outputs[1], given);
  EXPECT_TRUE(second[0] == 1 && second[1] == 2);
  for (rv_tensor* output : outputs) {
    if (output != given) keep(output, rv_tensor_destroy);
  }
  EXPECT_EQ(view_of(outputs[8]).to_vector(), (std::vector<float>{9, 10, 11}));

  std::vector<rv_tensor*> places(10);
  EXPECT_TRUE(fails(rv_call(stream_, split, &input, 1, places.data(), 10), "10 outputs were given, but it has 9"));
  ok(rv_call(stream_, split, &input, 1, places.data(), 1));
  EXPECT_EQ(view_of(keep(places[0], rv_tensor_destroy)).item(), 0);
  EXPECT_EQ(places[1], nullptr);

  rv_spec* input_spec = spec({12});
  std::size_t count = 0;
  ok(rv_primitive_output_specs(primitive(split), &input_spec, 1, nullptr, 0, &count));
  EXPECT_EQ(count, 9U);
}

TEST_F(CInterface, SetsAndGetsAListOfReals) {
  rv_op* sum = op("weighted_sum");
  const double weights[] = {0.5, -2};
  double read[2] = {};
  std::size_t count = 9;
  ok(rv_op_get_reals(sum, "weights", nullptr, 0, &count));
  EXPECT_EQ(count, 0U);
  ok(rv_op_set_real(sum, "weights", 3));
  ok(rv_op_get_reals(sum, "weights", read, 2, &count));
  EXPECT_TRUE(count == 1 && read[0] == 3);
  ok(rv_op_set_reals(sum, "weights", weights, 2));
  ok(rv_op_get_reals(sum, "weights", read, 1, &count));
  EXPECT_TRUE(count == 2 && read[0] == 0.5 && read[1] == 0);
  EXPECT_TRUE(fails(rv_op_set_reals(sum, "weights", nullptr, 2), "values is null"));
  EXPECT_TRUE(fails(rv_op_set_reals(op("conv"), "stride", weights, 2), "must be an integer", RV_INVALID_TYPE));
  EXPECT_TRUE(fails(rv_op_get_reals(op("conv"), "stride", read, 2, &count), "not a list of real", RV_INVALID_TYPE));

  const float a = 4, b = 3;
  float y = 0;
  rv_tensor *inputs[] = {borrow(&a, {}), borrow(&b, {})}, *output = borrow(&y, {});
  ok(rv_call(stream_, sum, inputs, 2, &output, 1));
  EXPECT_EQ(y, -4);
}

TEST_F(CInterface, RunsAFusedConvolutionAsCppDoesAndAllocatesNothingOnceWarm) {
  const Tensor x = noise({2, 8, 9, 9}), w = noise({8, 8, 3, 3}), b = noise({8});
  const Tensor expected = counting({2, 8, 9, 9}), y = counting({2, 8, 9, 9});
  const Primitive in_cpp(Engine(), Conv{.padding = 1}, {{w, b}, {Add{}, Relu{}}, true});
  in_cpp({x, x}, {expected});

  rv_op* conv = op("conv");
  ok(rv_op_set_integer(conv, "padding", 1));
  rv_primitive_options* options = make(rv_primitive_options_destroy, rv_primitive_options_create);
  ok(rv_primitive_options_set_constant(options, "bias", borrow(b)));
  ok(rv_primitive_options_set_constant(options, "weight", borrow(w)));
  ok(rv_primitive_options_append_epilogue(options, op("add")));
  ok(rv_primitive_options_append_epilogue(options, op("relu")));
  ok(rv_primitive_options_set_accumulate(options, true));
  rv_primitive* layer = primitive(conv, options);
  ok(rv_primitive_options_set_constant(options, "gain", borrow(b)));
  EXPECT_TRUE(fails(rv_primitive_create(engine_, conv, options, &layer), "no input 'gain'; it has input, weight"));

  const Sizes shape{2, 8, 9, 9};
  rv_spec* specs[] = {spec(shape), spec(shape)};
  std::size_t bytes = 0, length = 0;
  char text[9];
  ok(rv_primitive_scratch_bytes(layer, specs, 2, specs, 1, &bytes));
  ok(rv_primitive_prepare(layer, specs, 2, specs, 1));
  ok(rv_primitive_explain(layer, specs, 2, nullptr, 0, text, sizeof text, &length));
  EXPECT_STREQ(text, "kernel: ");
  ASSERT_GT(bytes, 0U);
  const auto size = static_cast<std::int64_t>(bytes);
  std::vector<char> arena(bytes);
  rv_tensor *output = borrow(y), *scratch = borrow(arena.data(), {size}, 0, RV_U8);
  const auto run = [&](const rv_tensor* with) {
    rv_tensor* input = nullptr;
    ok(rv_tensor_borrow(engine_, x.data(), RV_F32, 4, shape.data(), nullptr, 0, [](void*) {}, nullptr, &input));
    rv_tensor* inputs[] = {input, input};
    const rv_status status = rv_primitive_run(layer, stream_, inputs, 2, &output, 1, with);
    rv_tensor_destroy(input);
    return status;
  };
  EXPECT_TRUE(fails(run(borrow(arena.data(), {size - 1}, 0, RV_U8)), "this call needs"));
  ok(run(scratch));
  EXPECT_EQ(y.to_vector(), expected.to_vector());

  const std::size_t before = allocations_so_far();
  for (int i = 0; i < 10; ++i) ok(run(scratch));
  EXPECT_EQ(allocations_so_far(), before);
}

TEST_F(CInterface, FixesAListOfConstantsOneTensorAtATime) {
  const Tensor x = noise({4, 2, 3}), weight_input = noise({5, 3}), weight_hidden = noise({5, 5});
  const Tensor y = Tensor::zeros({4, 2, 5}), state = Tensor::zeros({1, 2, 5});
  const Primitive in_cpp(Engine(), Rnn{.bias = false}, {{{}, {}, weight_input, weight_hidden}});
  rv_op* network = op("rnn");
  ok(rv_op_set_boolean(network, "bias", false));
  rv_primitive_options* options = make(rv_primitive_options_destroy, rv_primitive_options_create);
  ok(rv_primitive_options_set_constant(options, "parameters", borrow(weight_input)));
  ok(rv_primitive_options_set_constant(options, "parameters", borrow(weight_hidden)));
  rv_tensor *input = borrow(x), *outputs[] = {borrow(y), borrow(state)};
  ok(rv_primitive_run(primitive(network, options), stream_, &input, 1, outputs, 2, nullptr));
  EXPECT_EQ(y.to_vector(), in_cpp({x})[0].to_vector());
}

TEST_F(CInterface, GivesOutputShapesWithoutData) {
  rv_spec *inputs[] = {spec({RV_OPEN_DIM, 3, 8, 8}), spec({5, 3, 3, 3}), nullptr}, *output = nullptr;
  std::size_t count = 0, rank = 0;
  ok(rv_primitive_output_specs(primitive(op("conv")), inputs, 3, &output, 1, &count));
  rv_dtype dtype = 0;
  const std::int64_t *shape = nullptr, *strides = nullptr;
  ok(rv_spec_describe(keep(output, rv_spec_destroy), &dtype, &rank, &shape, &strides));
  EXPECT_TRUE(count == 1 && dtype == RV_F32 && strides == nullptr);
  EXPECT_EQ(Sizes(shape, shape + rank), (Sizes{RV_OPEN_DIM, 5, 6, 6}));

  Sizes channels_last(4);
  ok(rv_channels_last_strides(4, Sizes{2, 3, 4, 5}.data(), channels_last.data()));
  EXPECT_EQ(channels_last, (Sizes{60, 1, 15, 3}));
}

TEST_F(CInterface, UsesTheHostsThreadsMemoryAndLog) {
  struct Host {
    int tasks = 0;
    std::size_t bytes = 0;
    std::string log;
  } host;
  const auto execute = [](void* context, std::int32_t count, rv_work_function work, void* work_context) {
    static_cast<Host*>(context)->tasks += count;
    while (count-- > 0) work(work_context, count);
  };
  const auto allocate = [](void* context, std::size_t bytes, std::size_t alignment) {
    static_cast<Host*>(context)->bytes += bytes;
    return std::aligned_alloc(alignment, bytes);
  };
  const auto deallocate = [](void* context, void* memory, std::size_t bytes) {
    static_cast<Host*>(context)->bytes -= bytes;
    std::free(memory);
  };
  const auto log = [](void* context, rv_log_level, const char* line) { static_cast<Host*>(context)->log += line; };
  rv_engine_options* options = make(rv_engine_options_destroy, rv_engine_options_create);
  ok(rv_engine_options_set_integer(options, "threads", 3));
  ok(rv_engine_options_set_integer(options, "verbose", 1));
  ok(rv_engine_options_set_integer(options, "memory_limit", 6 << 20));
  ok(rv_engine_options_set_string(options, "max_isa", "portable"));
  ok(rv_engine_options_set_executor(options, execute, &host));
  ok(rv_engine_options_set_allocator(options, allocate, deallocate, &host));
  ok(rv_engine_options_set_log(options, log, &host));
  use_engine(options);

  const Tensor x = counting({1 << 20});
  rv_tensor *input = borrow(x), *output = nullptr, *second = nullptr;
  ok(rv_call(stream_, op("relu"), &input, 1, &output, 1));
  EXPECT_TRUE(fails(rv_call(stream_, op("relu"), &input, 1, &second, 1), "memory limit", RV_OUT_OF_MEMORY));
  void* data = nullptr;
  std::int64_t in_use = 0;
  const char* isa = nullptr;
  ok(rv_tensor_mutable_data(keep(output, rv_tensor_destroy), &data));
  ok(rv_engine_get_integer(engine_, "memory_in_use", &in_use));
  ok(rv_engine_get_string(engine_, "isa", &isa));
  EXPECT_TRUE(Tensor::borrow(static_cast<float*>(data), x.shape()).to_vector() == x.to_vector());
  EXPECT_STREQ(isa, "portable");
  EXPECT_EQ(host.tasks, 3);
  EXPECT_TRUE(in_use >= 4 << 20 && host.bytes >= 4U << 20);
  EXPECT_NE(host.log.find("relu"), std::string::npos);
  kept_.clear();
  EXPECT_EQ(host.bytes, 0U);
}

TEST_F(CInterface, OrdersStreamsByEventsAndReportsQueuedFailuresAtTheWait) {
  const rv_stream* first = make(rv_stream_destroy, rv_stream_create, engine_);
  const rv_stream* second = make(rv_stream_destroy, rv_stream_create, engine_);
  std::atomic<int> step = 0;
  const auto hold = [](void* context) -> rv_status {
    static_cast<std::atomic<int>*>(context)->wait(0);
    return RV_OK;
  };
  const auto count = [](void* context) -> rv_status {
    ++*static_cast<std::atomic<int>*>(context);
    return RV_OK;
  };
  ok(rv_stream_submit(first, hold, &step));
  const rv_event* event = make(rv_event_destroy, rv_stream_record, first);
  ok(rv_stream_wait_for(second, event));
  ok(rv_stream_submit(second, count, &step));
  bool done = true;
  ok(rv_event_done(event, &done));
  EXPECT_FALSE(done);
  EXPECT_EQ(step++, 0);
  step.notify_all();
  ok(rv_stream_wait(second));
  EXPECT_EQ(step, 2);

  ok(rv_stream_submit(first, [](void*) { return rv_op_count(nullptr); }, nullptr));
  ok(rv_stream_submit(first, count, &step));
  EXPECT_TRUE(fails(rv_stream_wait(first), "returned 1 after rv_op_count: count is null"));
  EXPECT_EQ(step, 2);
  EXPECT_TRUE(fails(rv_stream_submit(stream_, [](void*) -> rv_status { throw 1; }, nullptr), "unknown", RV_INTERNAL));
}

}  // namespace
}  // namespace ranvier::test
