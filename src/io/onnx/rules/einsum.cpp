// Einsum, as products of two operands at a time from the left.
#include <algorithm>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/reduce.hpp>
#include <string>

#include "base/element.hpp"
#include "base/text.hpp"
#include "io/onnx/rules/families.hpp"
#include "io/onnx/tensors.hpp"

namespace ranvier::detail::onnx {
namespace {

/// A character for each axis. Those of an ellipsis are digits, which count up to '9' at its last axis.
using Labels = std::string;

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

/// Those of `labels` that are, or are not, among `others`.
Labels filtered(Labels labels, const Labels& others, bool among) {
  std::erase_if(labels, [&](char label) { return has(others, label) != among; });
  return labels;
}

struct Term {
  Tensor tensor;
  Labels labels;

  int axis_of(char label) const { return static_cast<int>(labels.find(label)); }
  Dims sizes_of(const Labels& some) const {
    Dims sizes;
    for (const char label : some) sizes.push_back(has(labels, label) ? tensor.size(axis_of(label)) : 1);
    return sizes;
  }
  /// With its axes in this order, and an axis of size 1 for each label that it lacks.
  Tensor arranged(const Labels& order) const {
    Dims axes;
    for (const char label : filtered(order, labels, true)) axes.push_back(axis_of(label));
    Tensor result = std::ranges::is_sorted(axes) ? tensor : tensor.permute(axes);
    for (int i = 0; i < std::ssize(order); ++i) {
      if (!has(labels, order.begin()[i])) result = result.unsqueeze(i);
    }
    return result;
  }
  /// Summed over the axes whose labels are not needed.
  Term reduced(const Labels& needed) const {
    Dims axes;
    for (const char label : filtered(labels, needed, false)) axes.push_back(axis_of(label));
    if (axes.empty()) return *this;
    return {as_type(sum(tensor, {axes}), tensor.dtype()), filtered(labels, needed, true)};
  }
};

/// Takes the diagonal of axes that share a label.
Term without_repeats(Context& node, Term term) {
  for (int second = 0; second < term.tensor.rank(); ++second) {
    const char label = term.labels.begin()[second];
    const int first = term.axis_of(label);
    if (first == second) continue;
    const Index n = node.known(term.tensor.size(first));
    require(n == node.known(term.tensor.size(second)), "the axes of operand {} that are labelled {} differ in size",
            with_open_dims(term.tensor.shape()), label);
    Dims order;
    Dims shape;
    for (int i = 0; i < term.tensor.rank(); ++i) {
      if (i == first || i == second) continue;
      order.push_back(i);
      shape.push_back(term.tensor.size(i));
    }
    const Tensor squares = term.tensor.permute(joined(order, {first, second})).reshape(joined(shape, n * n));
    term.labels.erase(static_cast<std::size_t>(second), 1).erase(static_cast<std::size_t>(first), 1);
    return without_repeats(node, {squares.slice(-1, 0, {}, n + 1), term.labels + label});
  }
  return term;
}

Term contracted(const Term& left, const Term& right, const Labels& needed) {
  const Term a = left.reduced(right.labels + needed);
  const Term b = right.reduced(left.labels + needed);
  const Labels shared = filtered(a.labels, b.labels, true);
  const Labels batch = filtered(shared, needed, true);
  const Labels summed = filtered(shared, needed, false);
  const Labels rows = filtered(a.labels, shared, false);
  const Labels columns = filtered(b.labels, shared, false);
  const Labels kept = batch + rows + columns;
  if (summed.empty() || !is_floating(a.tensor.dtype())) {
    return Term{a.arranged(kept + summed) * b.arranged(kept + summed), kept + summed}.reduced(kept);
  }
  const Dims depth = broadcast_together(a.sizes_of(summed), b.sizes_of(summed));
  const auto matrices = [&](const Term& term, const Labels& own) {
    Tensor x = term.arranged(batch + own + summed);
    if (term.sizes_of(summed) != depth) x = x.broadcast_to(joined(term.sizes_of(batch + own), depth));
    return x.reshape(joined(term.sizes_of(batch), {product_of(term.sizes_of(own)), product_of(depth)}));
  };
  const Tensor product = matmul(matrices(a, rows), matrices(b, columns).transpose());
  const Dims outer = part_of(product.shape(), 0, product.rank() - 2);
  return {product.reshape(joined(joined(outer, a.sizes_of(rows)), b.sizes_of(columns))), kept};
}

/// `ellipsis` is the number of axes that one stands for.
Labels labels_in(std::string text, Index ellipsis) {
  const std::size_t dots = text.find("...");
  if (dots != std::string::npos) text.erase(dots, 3);
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  require(std::ranges::all_of(text, is_letter), "the equation's term '{}' must be letters and at most one ellipsis",
          plain_text(text));
  const std::string_view digits = "23456789";
  if (dots != std::string::npos && ellipsis > 0) text.insert(dots, std::string(digits.end() - ellipsis, digits.end()));
  return text;
}

Results einsum(Context& node) {
  std::string equation = node.text("equation");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  const std::string operands = equation.substr(0, arrow) + ',';
  require(std::ranges::count(operands, ',') == node.input_count(), "equation '{}' is not for {} inputs",
          plain_text(equation), node.input_count());

  std::vector<Term> terms;
  Labels all;
  Index ellipsis = 0;
  for (std::size_t begin = 0, end = 0; begin < operands.size(); begin = end + 1) {
    end = operands.find(',', begin);
    const std::string text = operands.substr(begin, end - begin);
    const Tensor x = node.input(static_cast<int>(terms.size()));
    const Index unnamed = x.rank() - std::ssize(labels_in(text, 0));
    const Labels labels = labels_in(text, unnamed);
    require(std::ssize(labels) == x.rank(), "the equation's term '{}' does not fit input {}", text,
            with_open_dims(x.shape()));
    ellipsis = std::max(ellipsis, unnamed);
    all += labels;
    terms.push_back(without_repeats(node, {x, labels}));
  }

  Labels output = labels_in(arrow == std::string::npos ? "..." : equation.substr(arrow + 2), ellipsis);
  for (char letter = 'A'; arrow == std::string::npos && letter <= 'z'; ++letter) {
    if (std::ranges::count(all, letter) == 1) output += letter;
  }
  for (const char label : output) {
    require(has(all, label) && std::ranges::count(output, label) == 1,
            "the output's label {} is repeated, or is in no input", label);
  }
  Term result = terms[0];
  for (auto next = terms.begin() + 1; next != terms.end(); ++next) {
    Labels needed = output;
    for (auto later = next + 1; later != terms.end(); ++later) needed += later->labels;
    result = contracted(result, *next, needed);
  }
  return {result.reduced(output).arranged(output)};
}

}  // namespace

std::span<const Rule> einsum_rules() {
  static constexpr Rule rules[] = {{"Einsum", einsum}};
  return rules;
}

}  // namespace ranvier::detail::onnx
