/* A C program written against release 0.1. Run it in its folder. It is never edited. */
#include <ranvier/export.h>
#include <ranvier/ranvier.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define OK(call) EXPECT((call) == RV_OK)

static void expect(bool holds, const char* condition, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s is false. The last error is: %s\n", line, condition, rv_last_error());
  exit(1);
}

static bool has_values(const rv_tensor* tensor, const float* expected, size_t count) {
  const void* data;
  OK(rv_tensor_data(tensor, &data));
  for (size_t i = 0; i < count; ++i) {
    if (((const float*)data)[i] != expected[i]) return false;
  }
  return true;
}

static rv_tensor* matrix(const rv_engine* engine, const float* values, int64_t rows, int64_t columns) {
  const int64_t shape[] = {rows, columns};
  rv_tensor* tensor;
  OK(rv_tensor_borrow(engine, values, RV_F32, 2, shape, NULL, RV_TENSOR_READ_ONLY, NULL, NULL, &tensor));
  return tensor;
}

static void in_turn(void* context, int32_t count, rv_work_function work, void* work_context) {
  (void)context;
  for (int32_t i = 0; i < count; ++i) work(work_context, i);
}

static void count_line(void* lines, rv_log_level level, const char* line) {
  if (level == RV_LOG_VERBOSE && line[0] != 0) ++*(int*)lines;
}

static rv_status set_flag(void* flag) {
  *(bool*)flag = true;
  return RV_OK;
}

static bool always(void* context) { return context == NULL; }

static rv_engine* make_engine(int* lines) {
  rv_engine_options* options;
  rv_engine* engine;
  const char* text;
  int64_t number;
  OK(rv_engine_options_create(&options));
  OK(rv_engine_options_set_integer(options, "threads", 2));
  OK(rv_engine_options_set_integer(options, "strict", 1));
  OK(rv_engine_options_set_integer(options, "verbose", 1));
  OK(rv_engine_options_set_integer(options, "memory_limit", 1 << 28));
  OK(rv_engine_options_set_integer(options, "device", 0));
  OK(rv_engine_options_set_integer(options, "tf32", 0));
  OK(rv_engine_options_set_integer(options, "libraries", 1));
  OK(rv_engine_options_set_string(options, "max_isa", "portable"));
  OK(rv_engine_options_set_string(options, "cache_folder", ""));
  OK(rv_engine_options_set_executor(options, in_turn, NULL));
  OK(rv_engine_options_set_log(options, count_line, lines));
  OK(rv_engine_create("cpu", options, &engine));
  rv_engine_options_destroy(options);

  OK(rv_engine_get_string(engine, "kind", &text));
  EXPECT(strcmp(text, "cpu") == 0);
  OK(rv_engine_get_string(engine, "isa", &text));
  EXPECT(strcmp(text, "portable") == 0);
  OK(rv_engine_get_integer(engine, "threads", &number));
  EXPECT(number == 2);
  OK(rv_engine_get_integer(engine, "memory_in_use", &number));
  OK(rv_engine_get_integer(engine, "memory_cached", &number));
  OK(rv_engine_get_integer(engine, "memory_peak", &number));
  return engine;
}

static void call_an_op(const rv_stream* stream, rv_tensor* x) {
  const int64_t axes[] = {1};
  const float sums[] = {6, 15};
  rv_op* op;
  rv_tensor* y = NULL;
  rv_event* event;
  const char* name;
  const int64_t* shape;
  rv_option_type type;
  rv_dtype dtype;
  size_t rank;
  bool ran = false;
  EXPECT(rv_op_create("no such op", &op) == RV_INVALID_ARGUMENT);
  OK(rv_op_create("sum", &op));
  OK(rv_op_describe_option(op, 1, &name, NULL, NULL, &type, NULL));
  EXPECT(strcmp(name, "keep_dims") == 0 && type == RV_OPTION_BOOLEAN);
  OK(rv_op_set_integers(op, "axes", axes, 1));
  OK(rv_op_set_boolean(op, "keep_dims", true));
  OK(rv_op_set_choice(op, "output_dtype", "f32"));
  EXPECT(rv_op_set_real(op, "keep_dims", 0.5) == RV_INVALID_TYPE);

  OK(rv_call(stream, op, &x, 1, &y, 1));
  OK(rv_stream_submit(stream, set_flag, &ran));
  OK(rv_stream_record(stream, &event));
  OK(rv_event_wait(event));
  EXPECT(ran && has_values(y, sums, 2));
  OK(rv_tensor_describe(y, &dtype, &rank, &shape, NULL, NULL));
  EXPECT(dtype == RV_F32 && rank == 2 && shape[0] == 2 && shape[1] == 1);
  rv_event_destroy(event);
  rv_tensor_destroy(y);
  rv_op_destroy(op);
}

static void run_a_primitive(const rv_engine* engine, const rv_stream* stream, rv_tensor* x) {
  const float weights[] = {1, 1, 1, 1, 0, -1};
  const float expected[] = {6, 0, 15, 0};
  const int64_t input_shape[] = {2, 3};
  rv_tensor* weight = matrix(engine, weights, 2, 3);
  rv_op *linear, *relu;
  rv_primitive_options* options;
  rv_primitive* layer;
  rv_spec *input, *output;
  rv_tensor* y;
  const int64_t *shape, *strides;
  rv_dtype dtype;
  size_t count, rank;
  OK(rv_op_create("linear", &linear));
  OK(rv_op_create("relu", &relu));
  OK(rv_primitive_options_create(&options));
  OK(rv_primitive_options_set_constant(options, "weight", weight));
  OK(rv_primitive_options_append_epilogue(options, relu));
  OK(rv_primitive_create(engine, linear, options, &layer));

  OK(rv_spec_create(RV_F32, 2, input_shape, NULL, &input));
  OK(rv_primitive_prepare(layer, &input, 1, NULL, 0));
  OK(rv_primitive_output_specs(layer, &input, 1, &output, 1, &count));
  OK(rv_spec_describe(output, &dtype, &rank, &shape, &strides));
  OK(rv_tensor_create(engine, dtype, rank, shape, strides, &y));
  OK(rv_primitive_run(layer, stream, &x, 1, &y, 1, NULL));
  OK(rv_stream_wait(stream));
  EXPECT(count == 1 && has_values(y, expected, 4));
  rv_tensor_destroy(y);
  rv_spec_destroy(output);
  rv_spec_destroy(input);
  rv_primitive_destroy(layer);
  rv_primitive_options_destroy(options);
  rv_op_destroy(relu);
  rv_op_destroy(linear);
  rv_tensor_destroy(weight);
}

static void run_a_model(const rv_engine* engine, rv_tensor* x) {
  const float expected[] = {6, 0, 15, 0};
  rv_program_options* options;
  rv_run_options* run_options;
  rv_program* program;
  rv_tensor* y = NULL;
  const char* text;
  const int64_t* shape;
  int64_t bytes;
  OK(rv_program_options_create(&options));
  OK(rv_program_options_set_string(options, "conv_algorithm", "direct"));
  OK(rv_program_options_disable_pass(options, "all"));
  OK(rv_program_load_onnx(engine, "dense.onnx", options, &program));
  OK(rv_program_describe_input(program, 0, &text, NULL, NULL, &shape));
  EXPECT(strcmp(text, "x") == 0 && shape[0] == RV_OPEN_DIM && shape[1] == 3);
  OK(rv_program_get_metadata(program, "graph_name", &text));
  EXPECT(strcmp(text, "dense") == 0);

  OK(rv_program_run(program, &x, 1, &y, 1, NULL));
  EXPECT(has_values(y, expected, 4));
  OK(rv_program_get_integer(program, "memory_constants", &bytes));
  OK(rv_program_get_integer(program, "memory_arenas", &bytes));
  OK(rv_run_options_create(&run_options));
  OK(rv_run_options_set_cancel(run_options, always, NULL));
  EXPECT(rv_program_run(program, &x, 1, &y, 1, run_options) == RV_CANCELLED);
  rv_run_options_destroy(run_options);
  rv_tensor_destroy(y);
  rv_program_destroy(program);
  rv_program_options_destroy(options);
}

int main(void) {
  const float values[] = {1, 2, 3, 4, 5, 6};
  int lines = 0;
  rv_engine* engine = make_engine(&lines);
  rv_tensor* x = matrix(engine, values, 2, 3);
  rv_stream* stream;
  EXPECT(atoi(rv_version()) == RANVIER_VERSION_MAJOR);
  OK(rv_stream_create(engine, &stream));
  call_an_op(stream, x);
  run_a_primitive(engine, stream, x);
  run_a_model(engine, x);
  rv_stream_destroy(stream);
  rv_tensor_destroy(x);
  rv_engine_destroy(engine);
  EXPECT(lines > 0);
  return 0;
}
