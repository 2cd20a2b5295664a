// sparse_matmul, and the gradient of its values.
#include "ops/sparse.hpp"

#include <cmath>
#include <utility>

#include "ops/definition.hpp"
#include "ops/indexing.hpp"

namespace ranvier {
namespace detail {

template <>
std::vector<std::string_view> enumerator_names<SparseFormat>() {
  return {"csr", "csc", "coo"};
}
template <>
std::vector<std::string_view> enumerator_names<Side>() {
  return {"left", "right"};
}

namespace {

std::string_view name_of(const SparseAxis& axis) { return axis.input == sparse_rows ? "rows" : "columns"; }

/// Takes the forward op's inputs.
TensorSpec sparse_product_spec(const SparseMatmul& options, Specs inputs) {
  const Dims& shape = options.shape;
  require(shape.size() == 2 && shape[0] >= 0 && shape[1] >= 0,
          "shape is {}, but must give the sparse matrix's rows and columns", shape);
  require(options.format >= SparseFormat::csr && options.format <= SparseFormat::coo, "format must be csr, csc or coo");
  require(options.side == Side::left || options.side == Side::right, "side must be left or right");
  const TensorSpec& dense = inputs[sparse_dense];
  const TensorSpec& values = inputs[sparse_values];
  require_floating("dense", dense);
  require_floating("values", values);
  if (dense.dtype == DType::f64 || values.dtype == DType::f64) require_same_dtype("values", values, "dense", dense);
  require(values.rank() == 1, "values have shape {}, but must be a vector", values.shape);

  const SparseProduct product(options);
  for (const SparseAxis& axis : {product.kept, product.summed}) {
    const TensorSpec& spec = inputs[axis.input];
    const Dims expected = axis.compressed ? Dims(checked_add(axis.size, 1)) : values.shape;
    require_dtype(name_of(axis), spec, {DType::i32, DType::i64});
    require(may_equal(spec.shape, expected), "{0} have shape {1}, but must be {2}: {3}", name_of(axis), spec.shape,
            expected, axis.compressed ? "an offset for each of the matrix's, and one more" : "an index for each value");
  }
  require(dense.rank() == 1 || dense.rank() == 2, "dense has shape {}, but must be a vector or a matrix", dense.shape);
  const int axis = product.transposed ? dense.rank() - 1 : 0;
  require(may_equal(dense.shape[axis], product.summed.size), "the sparse matrix {} has {} {}, but dense {} has {} {}",
          shape, product.summed.size, name_of(product.summed), dense.shape, dense.shape[axis], name_of(product.kept));
  Dims result = dense.shape;
  result[axis] = product.kept.size;
  return spec_in(Layout::contiguous, dense.dtype, result);
}

void infer_sparse_product(const SparseMatmul& options, Specs inputs, SpecList& outputs) {
  outputs.push_back(sparse_product_spec(options, inputs));
}

void infer_value_gradient(const SparseMatmulBackwardValues& options, Specs inputs, SpecList& outputs) {
  const Specs forward = inputs.subspan(1);
  require_shape("grad_output", inputs[0], sparse_product_spec(options.forward, forward).shape);
  require_same_dtype("grad_output", inputs[0], "dense", forward[sparse_dense]);
  outputs.push_back(spec_in(Layout::contiguous, forward[sparse_values].dtype, forward[sparse_values].shape));
}

/// Calls `visit(entry, element of dense, element of the result)` for each product. Takes the forward op's inputs.
template <class Visit>
void for_each_sparse_term(const SparseMatmul& options, Arrays inputs, const Visit& visit) {
  const SparseProduct product(options);
  const std::array axes{product.kept, product.summed};
  const Index entries = inputs[sparse_values].size();
  const auto element = [&](const SparseAxis& axis, Index position) {
    return static_cast<Index>(std::clamp(inputs[axis.input][position], -0x1p62, 0x1p62));
  };
  Range used{0, entries};
  std::vector<Index> expanded(static_cast<std::size_t>(entries));
  for (const SparseAxis& axis : axes) {
    if (!axis.compressed) continue;
    for (Index i = 0; i <= axis.size; ++i) {
      const Index previous = i == 0 ? 0 : element(axis, i - 1);
      axis.check_offset(i, element(axis, i), previous, entries);
      std::fill(expanded.begin() + previous, expanded.begin() + element(axis, i), i - 1);
    }
    used = {element(axis, 0), element(axis, axis.size)};
  }
  const Array& dense = inputs[sparse_dense];
  const Index width = dense.shape.size() == 1 ? 1 : dense.shape[product.transposed ? 0 : 1];
  for (Index entry = used.begin; entry < used.end; ++entry) {
    const auto index_on = [&](const SparseAxis& axis) {
      const Index index = axis.compressed ? expanded[static_cast<std::size_t>(entry)] : element(axis, entry);
      axis.check_index(entry, index);
      return index;
    };
    const Index kept = index_on(product.kept);
    const Index summed = index_on(product.summed);
    for (Index j = 0; j < width; ++j) {
      if (product.transposed) {
        visit(entry, j * product.summed.size + summed, j * product.kept.size + kept);
      } else {
        visit(entry, summed * width + j, kept * width + j);
      }
    }
  }
}

void sparse_product_reference(const SparseMatmul& options, Arrays inputs, Arrays outputs) {
  for_each_sparse_term(options, inputs, [&](Index entry, Index dense, Index result) {
    outputs[0][result] += inputs[sparse_values][entry] * inputs[sparse_dense][dense];
  });
}

void value_gradient_reference(const SparseMatmulBackwardValues& options, Arrays inputs, Arrays outputs) {
  for_each_sparse_term(options.forward, inputs.subspan(1), [&](Index entry, Index dense, Index result) {
    outputs[0][entry] += inputs[0][result] * inputs[1 + sparse_dense][dense];
  });
}

std::vector<Tensor> sparse_product_gradient(const SparseMatmul& options, const GradientContext& context) {
  const std::span<const Tensor> x = context.inputs;
  const Tensor& dy = context.grad_outputs[0];
  const SparseMatrix sparse{x[sparse_values], x[sparse_rows], x[sparse_columns], options.shape, options.format};
  std::vector<Tensor> gradients(x.size());
  if (context.wanted[sparse_dense]) {
    gradients[sparse_dense] =
        options.side == Side::left ? matmul(sparse.transpose(), dy) : matmul(dy, sparse.transpose());
  }
  if (context.wanted[sparse_values]) {
    gradients[sparse_values] = sparse_matmul_backward_values(dy, x[sparse_dense], sparse, options.side);
  }
  return gradients;
}

double sparse_flops(const SparseMatmul& options, Specs inputs, Specs /*outputs*/) {
  return 2 * static_cast<double>(inputs[sparse_values].shape[0]) *
         static_cast<double>(SparseProduct(options).as_matrix(inputs[sparse_dense]).shape[1]);
}

/// With no `width`, the dense operand is a vector.
Sample sparse_sample(const SparseMatmul& options, Index entries, std::optional<Index> width,
                     DType indices = DType::i32) {
  const SparseProduct product(options);
  const Index k = product.summed.size;
  Sample sample{options,
                {{!width               ? Dims(k)
                  : product.transposed ? Dims{*width, k}
                                       : Dims{k, *width}},
                 {entries},
                 {},
                 {}}};
  for (const SparseAxis& axis : {product.kept, product.summed}) {
    sample.inputs[axis.input] = axis.compressed
                                    ? SampleInput{axis.size + 1, indices, 0, static_cast<double>(entries), true}
                                    : indices_below(std::max<Index>(axis.size, 1), entries, indices);
  }
  return sample;
}

std::vector<Sample> sparse_samples() {
  using enum SparseFormat;
  return {sparse_sample({{7, 9}}, 20, 5),
          sparse_sample({{4, 3}}, 0, 5),
          sparse_sample({{4, 0}, coo}, 0, 2),
          sparse_sample({{3, 50}}, 700, {}, DType::i64),
          sparse_sample({{3, 5}, coo}, 300, 37),
          sparse_sample({{70, 20}, csc, Side::right}, 90, {}),
          sparse_sample({{45, 40}, csr, Side::right}, 400, 150, DType::i64),
          sparse_sample({{90, 11}}, 800, 259),
          sparse_sample({{270, 150}}, 4000, 70),
          sparse_sample({{60, 50}, coo}, 33'000, 2)};
}

Sample random_sparse_sample(Random& random) {
  using enum SparseFormat;
  const SparseMatmul options{{random.integer(1, 40), random.integer(1, 40)},
                             random.pick({csr, csr, csc, coo}),
                             random.pick({Side::left, Side::right})};
  const Index entries = random.integer(0, 300);
  const DType indices = random.pick({DType::i32, DType::i64});
  if (random.chance(0.15)) return sparse_sample(options, entries, {}, indices);
  return sparse_sample(options, entries, random.integer(1, 80), indices);
}

Sample value_gradient_sample(Sample forward) {
  const auto& options = options_of<SparseMatmul>(forward.op);
  const SparseProduct product(options);
  Dims result = forward.inputs[sparse_dense].shape;
  result[product.transposed ? result.size() - 1 : 0] = product.kept.size;
  forward.inputs.insert(forward.inputs.begin(), {result});
  return {SparseMatmulBackwardValues{options}, std::move(forward.inputs)};
}

/// The indices of a sample are never negative, so absolute values leave them as they are.
constexpr Traits sparse_traits{.multilinear = true};

}  // namespace

void SparseAxis::check_index(Index position, Index index) const {
  if (index >= 0 && index < size) return;
  fail(ErrorCode::invalid_data, "{0}[{1}] is {2}, but the sparse matrix has {3} {0}", name_of(*this), position, index,
       size);
}

void SparseAxis::check_offset(Index position, Index offset, Index previous, Index entries) const {
  if (offset >= previous && offset <= entries) return;
  fail(ErrorCode::invalid_data, "{}[{}] is {}, but offsets must ascend from {} to at most {}, the number of values",
       name_of(*this), position, offset, previous, entries);
}

SparseProduct::SparseProduct(const SparseMatmul& options)
    : kept{sparse_rows, options.shape[0], options.format == SparseFormat::csr},
      summed{sparse_columns, options.shape[1], options.format == SparseFormat::csc},
      transposed(options.side == Side::right) {
  if (transposed) std::swap(kept, summed);
}

TensorSpec SparseProduct::as_matrix(const TensorSpec& spec) const {
  if (spec.rank() == 1) return {spec.dtype, {spec.shape[0], 1}, {spec.strides[0], 1}};
  const int along = transposed ? 1 : 0;
  const Index width = spec.shape[1 - along];
  return {spec.dtype, {spec.shape[along], width}, {spec.strides[along], width == 1 ? 1 : spec.strides[1 - along]}};
}

void sparse_records(std::vector<OpRecord>& records) {
  std::vector<OperandSchema> inputs{
      {"dense", "A matrix or a vector."},
      {"values", "[entries], of any type of float, but f64 only with f64."},
      {"rows", "i32 or i64. Each entry's row or, in csr, the offset at which each row starts and one more."},
      {"columns", "i32 or i64. Each entry's column or, in csc, the offset at which each column starts and one more."}};
  const std::vector<Option> options{{"shape", &SparseMatmul::shape, "The sparse matrix's rows and columns."},
                                    {"format", &SparseMatmul::format, "Which of rows and columns holds offsets."},
                                    {"side", &SparseMatmul::side, "Where the sparse matrix is in the product."}};
  records.push_back(make_record(Definition<SparseMatmul>{
      .doc = "The product of a sparse matrix and a dense one, in either order. As in SciPy, entries may come in any "
             "order, and those at one place add up. Entries before the first offset or after the last are ignored. An "
             "index or offset out of range is an error, and leaves the output untouched. The gradient of dense is the "
             "same product of the transposed sparse matrix with the output's gradient.",
      .inputs = inputs,
      .outputs = {{"output", "Of the type and rank of dense."}},
      .options = options,
      .traits = sparse_traits,
      .infer = infer_sparse_product,
      .reference = sparse_product_reference,
      .gradient = sparse_product_gradient,
      .flops = sparse_flops,
      .samples = sparse_samples,
      .random_sample = random_sparse_sample}));

  inputs[sparse_values] = {.name = "values", .doc = "Gives only the result's type.", .shape_only = true};
  inputs.insert(inputs.begin(), {"grad_output", "The gradient of the product."});
  records.push_back(make_record(Definition<SparseMatmulBackwardValues>{
      .doc =
          "The gradient of sparse_matmul with respect to its values: the dense gradient of the sparse matrix, at its "
          "entries alone.",
      .inputs = inputs,
      .outputs = {{"grad_values", "[entries]."}},
      .options = options,
      .traits = sparse_traits,
      .infer = infer_value_gradient,
      .reference = value_gradient_reference,
      .flops = [](const SparseMatmulBackwardValues& backward, Specs specs,
                  Specs outputs) { return sparse_flops(backward.forward, specs.subspan(1), outputs); },
      .samples =
          [] {
            std::vector<Sample> samples = sparse_samples();
            for (Sample& sample : samples) sample = value_gradient_sample(sample);
            return samples;
          },
      .random_sample = [](Random& random) { return value_gradient_sample(random_sparse_sample(random)); }}));
}

}  // namespace detail

SparseMatrix SparseMatrix::transpose() const {
  using enum SparseFormat;
  detail::require(shape.size() == 2, "a sparse matrix has two axes, but this one's shape is {}", shape);
  return {values, columns, rows, {shape[1], shape[0]}, format == coo ? coo : format == csr ? csc : csr};
}

}  // namespace ranvier
