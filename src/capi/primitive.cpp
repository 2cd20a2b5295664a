// Primitives in C.
#include <algorithm>

#include "base/format.hpp"
#include "capi/handles.hpp"

using namespace ranvier;
using namespace ranvier::detail;
using namespace ranvier::detail::capi;

namespace {

PrimitiveOptions options_for(const OpSchema& schema, const rv_primitive_options& options) {
  PrimitiveOptions placed = options.value;
  std::size_t listed = 0;
  for (const auto& [name, tensor] : options.constants) {
    const auto found = std::ranges::find(schema.inputs, name, &OperandSchema::name);
    if (found == schema.inputs.end()) {
      std::string names;
      for (const OperandSchema& input : schema.inputs) names.append(names.empty() ? "" : ", ").append(input.name);
      fail(ErrorCode::invalid_argument, "{}: there is no input '{}'; it has {}", schema.name, name, names);
    }
    const auto place = static_cast<std::size_t>(found - schema.inputs.begin()) + (found->list ? listed++ : 0);
    require(place > 0, "{}: {} is the first input, which cannot be constant", schema.name, name);
    placed.constants.resize(std::max(placed.constants.size(), place));
    placed.constants[place - 1] = tensor;
  }
  return placed;
}

std::vector<TensorSpec> gathered_specs(rv_spec* const* handles, std::size_t count, const char* name) {
  std::vector<TensorSpec> specs;
  for (const rv_spec* handle : given(handles, count, name)) specs.push_back(handle ? handle->value : TensorSpec());
  return specs;
}

Explanation explained(const rv_primitive* primitive, rv_spec* const* inputs, std::size_t input_count,
                      rv_spec* const* outputs, std::size_t output_count) {
  const Primitive& planner = given(primitive, "primitive")->value;
  return planner.explain(gathered_specs(inputs, input_count, "inputs"),
                         gathered_specs(outputs, output_count, "outputs"));
}

}  // namespace

rv_status rv_primitive_options_create(rv_primitive_options** options) {
  return guarded(__func__, [&] {
    given(options, "options");
    *options = new_handle<rv_primitive_options>({});
  });
}

void rv_primitive_options_destroy(rv_primitive_options* options) { destroy(options); }

rv_status rv_primitive_options_set_constant(rv_primitive_options* options, const char* input, const rv_tensor* tensor) {
  return guarded(__func__, [&] {
    given(options, "options")->constants.emplace_back(given(input, "input"), given(tensor, "tensor")->value);
  });
}

rv_status rv_primitive_options_append_epilogue(rv_primitive_options* options, const rv_op* op) {
  return guarded(__func__, [&] { given(options, "options")->value.epilogue.push_back(given(op, "op")->value); });
}

rv_status rv_primitive_options_set_accumulate(rv_primitive_options* options, bool accumulate) {
  return guarded(__func__, [&] { given(options, "options")->value.accumulate = accumulate; });
}

rv_status rv_primitive_create(const rv_engine* engine, const rv_op* op, const rv_primitive_options* options,
                              rv_primitive** primitive) {
  return guarded(__func__, [&] {
    given(primitive, "primitive");
    const Op& bound = given(op, "op")->value;
    *primitive = new_handle<rv_primitive>(
        {given(engine, "engine")->value, bound, options ? options_for(bound.schema(), *options) : PrimitiveOptions()});
  });
}

void rv_primitive_destroy(rv_primitive* primitive) { destroy(primitive); }

rv_status rv_primitive_run(const rv_primitive* primitive, const rv_stream* stream, rv_tensor* const* inputs,
                           size_t input_count, rv_tensor* const* outputs, size_t output_count,
                           const rv_tensor* scratch) {
  return guarded(__func__, [&] {
    const Primitive& runner = given(primitive, "primitive")->value;
    runner.run(given(stream, "stream")->value, GatheredTensors(given(inputs, input_count, "inputs")).list(),
               GatheredTensors(given(outputs, output_count, "outputs")).list(), scratch ? scratch->value : Tensor());
  });
}

rv_status rv_primitive_output_specs(const rv_primitive* primitive, rv_spec* const* inputs, size_t input_count,
                                    rv_spec** outputs, size_t capacity, size_t* count) {
  return guarded(__func__, [&] {
    given(count, "count");
    const std::vector<TensorSpec> specs =
        given(primitive, "primitive")->value.output_specs(gathered_specs(inputs, input_count, "inputs"));
    store_handles(
        given(outputs, capacity, "outputs"), [&](std::size_t i) { return i < specs.size(); },
        [&](std::size_t i) { return specs[i]; });
    *count = specs.size();
  });
}

rv_status rv_primitive_scratch_bytes(const rv_primitive* primitive, rv_spec* const* inputs, size_t input_count,
                                     rv_spec* const* outputs, size_t output_count, size_t* bytes) {
  return guarded(__func__, [&] {
    *given(bytes, "bytes") = explained(primitive, inputs, input_count, outputs, output_count).scratch_bytes;
  });
}

rv_status rv_primitive_prepare(const rv_primitive* primitive, rv_spec* const* inputs, size_t input_count,
                               rv_spec* const* outputs, size_t output_count) {
  return guarded(__func__, [&] {
    const Primitive& planner = given(primitive, "primitive")->value;
    planner.prepare(gathered_specs(inputs, input_count, "inputs"), gathered_specs(outputs, output_count, "outputs"));
  });
}

rv_status rv_primitive_explain(const rv_primitive* primitive, rv_spec* const* inputs, size_t input_count,
                               rv_spec* const* outputs, size_t output_count, char* buffer, size_t capacity,
                               size_t* length) {
  return guarded(__func__, [&] {
    write_text(to_string(explained(primitive, inputs, input_count, outputs, output_count)), buffer, capacity, length);
  });
}
