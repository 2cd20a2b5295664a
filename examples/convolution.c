/* A convolution with constant weights and a fused ReLU, from C99, on the program's own memory. It finds the edges in
 * an image whose right half is bright. */
#include <ranvier/ranvier.h>
#include <stdio.h>
#include <stdlib.h>

static void check(rv_status status) {
  if (status == RV_OK) return;
  fprintf(stderr, "%s\n", rv_last_error());
  exit(EXIT_FAILURE);
}

static rv_primitive* create_layer(const rv_engine* engine) {
  const float kernel[9] = {-1, 0, 1, -2, 0, 2, -1, 0, 1};
  const int64_t kernel_shape[4] = {1, 1, 3, 3};
  rv_tensor* weight;
  check(rv_tensor_borrow(engine, kernel, RV_F32, 4, kernel_shape, NULL, RV_TENSOR_READ_ONLY, NULL, NULL, &weight));

  rv_op *conv, *relu;
  check(rv_op_create("conv", &conv));
  check(rv_op_set_integer(conv, "padding", 1));
  check(rv_op_create("relu", &relu));

  rv_primitive_options* options;
  rv_primitive* layer;
  check(rv_primitive_options_create(&options));
  check(rv_primitive_options_set_constant(options, "weight", weight));
  check(rv_primitive_options_append_epilogue(options, relu));
  check(rv_primitive_create(engine, conv, options, &layer));

  /* The primitive has its own copy of all these. */
  rv_primitive_options_destroy(options);
  rv_op_destroy(relu);
  rv_op_destroy(conv);
  rv_tensor_destroy(weight);
  return layer;
}

int main(void) {
  rv_engine* engine;
  rv_stream* stream;
  check(rv_engine_create("cpu", NULL, &engine));
  check(rv_stream_default(engine, &stream));
  rv_primitive* layer = create_layer(engine);

  const float image[12] = {0, 0, 1, 1, 0, 0, 1, 1, 0, 0, 1, 1};
  float edges[12];
  const int64_t shape[4] = {1, 1, 3, 4};
  rv_tensor *input, *output;
  check(rv_tensor_borrow(engine, image, RV_F32, 4, shape, NULL, RV_TENSOR_READ_ONLY, NULL, NULL, &input));
  check(rv_tensor_borrow(engine, edges, RV_F32, 4, shape, NULL, 0, NULL, NULL, &output));
  check(rv_primitive_run(layer, stream, &input, 1, &output, 1, NULL));
  check(rv_stream_wait(stream));

  printf("edges:");
  for (int i = 0; i < 12; ++i) printf(" %.0f", edges[i]);
  printf("\n");

  rv_tensor_destroy(output);
  rv_tensor_destroy(input);
  rv_primitive_destroy(layer);
  rv_stream_destroy(stream);
  rv_engine_destroy(engine);
  return EXIT_SUCCESS;
}
