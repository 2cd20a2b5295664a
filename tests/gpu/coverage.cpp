#include "gpu/coverage.hpp"

#include <algorithm>

namespace ranvier::gpu_tests {

std::vector<std::string_view> covered_ops() {
  std::vector<std::string_view> names(op_names().begin(), op_names().end());
  std::erase_if(names,
                [](std::string_view name) { return name.starts_with("quantized_") || name == "quantize_dynamic"; });
  return names;
}

bool is_covered(const check::Case& problem) {
  const auto has_f64 = [](const std::vector<TensorSpec>& specs) {
    return std::ranges::count(specs, DType::f64, &TensorSpec::dtype) > 0;
  };
  return !has_f64(check::input_specs(problem)) && !has_f64(check::output_specs(problem));
}

std::vector<detail::Sample> covered_samples(const detail::OpRecord& record, int random_count, detail::Random& random) {
  std::vector<detail::Sample> samples = record.samples();
  for (int i = 0; i < random_count; ++i) samples.push_back(record.random_sample(random));
  std::erase_if(samples, [](const detail::Sample& sample) { return !is_covered(check::case_of(sample)); });
  return samples;
}

}  // namespace ranvier::gpu_tests
