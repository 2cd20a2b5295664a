/* Runs an ONNX model that takes one f32 tensor, such as an image classifier, and prints its first output.
 * docs/c.md walks through it. */
#include <ranvier/ranvier.h>
#include <stdio.h>
#include <stdlib.h>

static void check(rv_status status) {
  if (status == RV_OK) return;
  fprintf(stderr, "run_model: %s\n", rv_last_error());
  exit(1);
}

/* Ones, where a real program would have its data. Open sizes are 1. */
static rv_tensor* make_input(const rv_engine* engine, const rv_program* program) {
  size_t rank;
  const int64_t* sizes;
  check(rv_program_describe_input(program, 0, NULL, NULL, &rank, &sizes));
  int64_t shape[8];
  int64_t count = 1;
  for (size_t axis = 0; axis < rank; ++axis) shape[axis] = sizes[axis] == RV_OPEN_DIM ? 1 : sizes[axis];

  rv_tensor* input;
  void* data;
  check(rv_tensor_create(engine, RV_F32, rank, shape, NULL, &input));
  check(rv_tensor_mutable_data(input, &data));
  for (size_t axis = 0; axis < rank; ++axis) count *= shape[axis];
  for (int64_t i = 0; i < count; ++i) ((float*)data)[i] = 1;
  return input;
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("Usage: run_model MODEL.onnx\n", stderr);
    return 2;
  }
  rv_engine* engine;
  rv_program* program;
  check(rv_engine_default(&engine));
  check(rv_program_load_onnx(engine, argv[1], NULL, &program));

  rv_tensor* input = make_input(engine, program);
  rv_tensor* output = NULL; /* The run allocates it. */
  check(rv_program_run(program, &input, 1, &output, 1, NULL));

  char text[1 << 14];
  size_t length;
  check(rv_tensor_to_string(output, text, sizeof text, &length));
  puts(text);

  rv_tensor_destroy(output);
  rv_tensor_destroy(input);
  rv_program_destroy(program);
  rv_engine_destroy(engine);
  return 0;
}
