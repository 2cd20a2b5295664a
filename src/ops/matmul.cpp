#include "ops/matmul.hpp"
#include "ops/open_sizes.hpp"

#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/reduce.hpp>
#include "ops/definition.hpp"
#include "ops/mixed_types.hpp"

namespace ranvier::detail {
namespace {

Dims batch_of(const Dims& shape) {
  return Dims(std::span(shape.begin(), static_cast<std::size_t>(std::max(shape.size() - 2, 0))));
}

void infer(const Matmul& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& a = inputs[0];
  const TensorSpec& bias = inputs[2];
  const DType dtype = product_dtype("a", a, "b", inputs[1], bias, options.output_dtype);
  const Dims shape = matmul_shape(a.shape, inputs[1].shape).output;
  require(broadcasts_to(bias.shape, shape), "bias {} cannot be broadcast to the result, which is {}", bias.shape,
          shape);
  outputs.push_back(spec_in(Layout::contiguous, dtype, shape));
}

/// Where the matrix for one index of the broadcast batch starts.
Index matrix_offset(const Array& operand, const Dims& batch_index) {
  const Dims batch = batch_of(operand.shape);
  Index offset = 0;
  for (int axis = 0; axis < batch.size(); ++axis) {
    if (batch[axis] != 1) offset += batch_index[axis + batch_index.size() - batch.size()] * operand.strides[axis];
  }
  return offset;
}

void reference(const Matmul& /*options*/, Arrays inputs, Arrays outputs) {
  const Array& a = inputs[0];
  const Array& b = inputs[1];
  Array& y = outputs[0];
  const MatmulShape shape = matmul_shape(a.shape, b.shape);
  Index row = 0;
  for_each_index(shape.batch, [&](const Dims& batch_index) {
    const Index a_first = matrix_offset(a, batch_index);
    const Index b_first = matrix_offset(b, batch_index);
    for (Index i = 0; i < shape.m; ++i, ++row) {
      for (Index p = 0; p < shape.k; ++p) {
        for (Index j = 0; j < shape.n; ++j) {
          y[row * shape.n + j] += a[a_first + i * shape.k + p] * b[b_first + p * shape.n + j];
        }
      }
    }
  });
  if (inputs[2].defined()) {
    for_each_index(y.shape, [&](const Dims& index) { y.at(index) += inputs[2].broadcast_at(index); });
  }
}

/// a·b, summed over the axes along which `operand` was broadcast, and only then rounded to its type.
Tensor product_like(const Tensor& operand, const Tensor& a, const Tensor& b) {
  const bool sums = has_token(a.shape()) || has_token(b.shape()) ||
                    element_count(matmul_shape(a.shape(), b.shape()).output) != operand.element_count();
  const DType dtype = sums && operand.dtype() != DType::f64 ? DType::f32 : operand.dtype();
  return sum_to(matmul(a, b, {}, {dtype}), operand.shape(), operand.dtype());
}

std::vector<Tensor> gradient(const Matmul& /*options*/, const GradientContext& context) {
  const Tensor& a = context.inputs[0];
  const Tensor& b = context.inputs[1];
  const Tensor left = a.rank() == 1 ? a.unsqueeze(0) : a;
  const Tensor right = b.rank() == 1 ? b.unsqueeze(1) : b;
  Tensor dy = context.grad_outputs[0];
  if (b.rank() == 1) dy = dy.unsqueeze(-1);
  if (a.rank() == 1) dy = dy.unsqueeze(-2);

  std::vector<Tensor> gradients(3);
  if (context.wanted[0]) gradients[0] = product_like(left, dy, right.transpose()).reshape(a.shape());
  if (context.wanted[1] && right.rank() == 2) {
    // A weight that the batch shares gets one long product, instead of one per batch and a sum.
    const Index rows = Size(open_count(batch_of(left.shape()))) * left.size(-2);
    gradients[1] = product_like(right, left.reshape({rows, left.size(-1)}).transpose(), dy.reshape({rows, dy.size(-1)}))
                       .reshape(b.shape());
  } else if (context.wanted[1]) {
    gradients[1] = product_like(b, left.transpose(), dy);
  }
  const Tensor& bias = context.inputs[2];
  if (context.wanted[2]) gradients[2] = sum_to(context.grad_outputs[0], bias.shape(), bias.dtype());
  return gradients;
}

double flops(const Matmul& /*options*/, Specs inputs, Specs outputs) {
  return 2 * static_cast<double>(element_count(outputs[0].shape)) * static_cast<double>(inputs[0].shape.back());
}

Sample sample(const Dims& a, const Dims& b, const std::optional<Dims>& bias = {}) {
  return {Matmul{}, {{a}, {b}, bias ? SampleInput{*bias} : absent_input}};
}

std::vector<Sample> samples() {
  return {
      sample({13, 27}, {27, 70}, Dims{70}),
      sample({16, 0}, {0, 16}),
      sample({5, 0}, {0, 3}, Dims{3}),
      sample({0, 4}, {4, 3}),
      sample({37}, {37}),
      sample({37}, {2, 37, 19}, Dims{19}),
      sample({3, 21, 37}, {37}, Dims{21}),
      sample({2, 1, 7, 9}, {3, 9, 17}, Dims{3, 1, 17}),
      sample({3, 11, 20}, {20, 33}, Dims{11, 1}),
      sample({1, 700}, {700, 150}, Dims{150}),
      sample({3, 300}, {300, 530}),
      sample({20, 1100}, {1100, 81}, Dims{20, 81}),
      sample({530, 13}, {13, 150}, Dims{}),
      sample({70, 420}, {420, 330}),
      sample({18, 2500}, {2500, 21}),
      sample({7, 1700}, {1700, 16}),
      sample({5, 150, 36}, {5, 36, 1}),
      {Matmul{DType::f32}, {{{9, 31}, DType::bf16}, {{31, 40}, DType::bf16}}},
      {Matmul{DType::f16}, {{{9, 31}}, {{31, 40}, DType::bf16}, {{40}}}},
  };
}

Sample random_sample(Random& random) {
  const Index m = random.integer(1, random.pick({3, 40}));
  const Index k = random.integer(1, random.pick({20, 100}));
  const Index n = random.integer(1, random.pick({4, 40, 140}));
  Dims a;
  Dims b;
  const bool shared_b = random.chance();
  for (Index axes = random.integer(0, 2); axes > 0; --axes) {
    const Index size = random.integer(1, 3);
    a.push_back(random.chance(0.2) ? 1 : size);
    if (!shared_b) b.push_back(random.chance(0.2) ? 1 : size);
  }
  for (const Index size : {m, k}) a.push_back(size);
  for (const Index size : {k, n}) b.push_back(size);
  return sample(a, b, random.pick<std::optional<Dims>>({std::nullopt, Dims{n}, Dims{n}, Dims{m, 1}, Dims{m, n}}));
}

}  // namespace

MatmulShape matmul_shape(const Dims& a, const Dims& b) {
  require(!a.empty() && !b.empty(), "a is {} and b is {}, but each needs at least one dimension", a, b);
  const Index b_rows = b[std::max(b.size() - 2, 0)];
  require(may_equal(a.back(), b_rows), "a {} has {} columns, but b {} has {} rows", a, a.back(), b, b_rows);
  const std::optional<Dims> batch = broadcast_shapes(batch_of(a), batch_of(b));
  if (!batch)
    fail(ErrorCode::invalid_argument, "the leading dimensions of a {} and b {} cannot be broadcast together", a, b);
  MatmulShape shape{*batch, a.size() > 1 ? a[a.size() - 2] : 1, std::max(a.back(), b_rows), b.size() > 1 ? b.back() : 1,
                    *batch};
  if (a.size() > 1) shape.output.push_back(shape.m);
  if (b.size() > 1) shape.output.push_back(shape.n);
  return shape;
}

OpRecord matmul_record() {
  return make_record<Matmul>({
      .doc =
          "y = a·b + bias, with the leading axes broadcast. A vector is a row on the left and a column on the right, "
          "and its axis is dropped from the result. To transpose an operand, pass a transposed view. Each operand "
          "is f32, bf16 or f16, whatever the others are, or all are f64.",
      .inputs = {{"a", "[...,m,k] or [k]."},
                 {"b", "[...,k,n] or [k]."},
                 {.name = "bias", .doc = "Broadcast to the result.", .optional = true}},
      .outputs = {{"output", "[...,m,n], contiguous."}},
      .options = {{"output_dtype", &Matmul::output_dtype, "The result's type; by default that of a."}},
      .traits = {.fusion = Fusion::takes_epilogue, .multilinear = true},
      .infer = infer,
      .reference = reference,
      .gradient = gradient,
      .flops = flops,
      .samples = samples,
      .random_sample = random_sample,
  });
}

}  // namespace ranvier::detail
