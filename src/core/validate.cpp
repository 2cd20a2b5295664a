#include "core/validate.hpp"

#include <algorithm>
#include <functional>

#include "base/format.hpp"
#include "base/overlap.hpp"
#include "core/device.hpp"
#include "core/storage.hpp"

namespace ranvier::detail {
namespace {

std::string input_names(const OpRecord& record) {
  std::string text;
  for (const OperandSchema& input : record.schema.inputs) {
    text += formatted("{}{}{}", text.empty() ? "" : ", ", input.name, input.list ? "..." : "");
  }
  return text;
}

/// A tensor of a call, with the addresses that it lies between, so that most pairs are told apart by two comparisons.
struct Extent {
  const TensorState* state;
  std::string_view name;
  const std::byte* begin;
  const std::byte* end;
  bool may_be_first_output;

  Extent(const Tensor& tensor, std::string_view operand, bool in_place = false)
      : state(Access::impl(tensor).get()), name(operand), may_be_first_output(in_place) {
    const Range offsets = offset_range(state->spec);
    const Index width = bytes_of(state->spec.dtype);
    begin = state->data + offsets.begin * width;
    end = state->data + offsets.end * width;
  }
  bool overlaps(const Extent& other) const {
    return std::less{}(begin, other.end) && std::less{}(other.begin, end) &&
           may_overlap(state->data, state->spec, other.state->data, other.state->spec);
  }
};

/// Whether each written tensor has its range of addresses to itself. It sorts them, which spares a call with hundreds
/// of tensors, such as an optimiser's step, from comparing every pair.
bool lie_apart(std::span<const Extent> written, std::span<const Extent> read) {
  SmallVector<const Extent*, 32> sorted;
  for (const Extent& extent : written) {
    if (extent.begin != extent.end) sorted.push_back(&extent);
  }
  std::ranges::sort(sorted, {}, &Extent::begin);
  const auto meet = [](const Extent* low, const Extent* high) { return std::less{}(high->begin, low->end); };
  if (std::ranges::adjacent_find(sorted, meet) != sorted.end()) return false;
  return std::ranges::none_of(read, [&](const Extent& source) {
    const auto* next = std::ranges::upper_bound(sorted, source.begin, {}, &Extent::end);
    return next != sorted.end() && meet(&source, *next);
  });
}

}  // namespace

void check_inputs(const OpRecord& record, Specs inputs) {
  const std::size_t declared = record.schema.inputs.size();
  if (const std::size_t lists = record.list_count(); lists > 0) {
    // Optional inputs may follow a greater number of lists. They are what remains when those have been dealt out.
    std::size_t trailing = 0;
    while (!record.schema.inputs[declared - 1 - trailing].list) ++trailing;
    const std::size_t singles = declared - lists - trailing;
    if (inputs.size() < singles || (inputs.size() - singles) % lists > trailing) {
      fail(ErrorCode::invalid_argument, "{} inputs were given, but it takes ({}) with lists of one length",
           inputs.size(), input_names(record));
    }
  } else if (inputs.size() != declared) {
    fail(ErrorCode::invalid_argument, "{} inputs were given, constants included, but it takes ({})", inputs.size(),
         input_names(record));
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].defined()) continue;
    const OperandSchema& operand = record.input_at(i, inputs.size());
    require(operand.optional, "{} is required, but is absent", operand.name);
  }
}

void complete_inputs(const OpRecord& record, SpecList& inputs) {
  while (record.list_count() == 0 && inputs.size() < record.schema.inputs.size()) inputs.push_back({});
  check_inputs(record, inputs);
}

SpecList infer_outputs(const Op& op, Specs inputs) {
  SpecList outputs;
  record_of(op).infer(op, inputs, outputs);
  return outputs;
}

void adopt_outputs(const OpRecord& record, Specs given, SpecList& outputs) {
  require(given.size() <= outputs.size(), "{} outputs were given, but it has {}", given.size(), outputs.size());
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (!given[i].defined()) continue;
    const std::string_view name = record.output_at(i).name;
    if (given[i].dtype != outputs[i].dtype) {
      fail(ErrorCode::invalid_type, "the tensor given for {} is {}, but must be {}", name, given[i].dtype,
           outputs[i].dtype);
    }
    require(given[i].shape == outputs[i].shape, "the tensor given for {} has shape {}, but must have {}", name,
            given[i].shape, outputs[i].shape);
    outputs[i] = given[i];
  }
}

bool is_usable_on(const Engine& engine, const Tensor& tensor) {
  return !tensor.defined() ||
         device_of(Access::impl(tensor)->storage->engine()).accelerator() == device_of(engine).accelerator();
}

void check_engine(const Engine& engine, const Tensor& tensor, std::string_view name) {
  if (is_usable_on(engine, tensor)) return;
  const std::string_view kind = tensor.engine().kind();
  fail(ErrorCode::invalid_argument, "{} is on {} {} engine, but the work is on the {} engine; move it with to(engine)",
       name, kind == engine.kind() ? "another" : "the", kind, engine.kind());
}

void check_engines(const Engine& engine, const OpRecord& record, std::span<const Tensor* const> inputs,
                   std::size_t own_inputs, std::span<const Tensor> outputs, const Tensor& scratch) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_usable_on(engine, *inputs[i])) continue;
    if (i >= own_inputs) check_engine(engine, *inputs[i], "the epilogue's operand");
    SpecList specs;
    for (const Tensor* input : inputs.first(own_inputs)) specs.push_back(input->spec());
    check_inputs(record, specs);
    if (const OperandSchema& operand = record.input_at(i, own_inputs); !operand.shape_only) {
      check_engine(engine, *inputs[i], operand.name);
    }
  }
  for (const Tensor& output : outputs) check_engine(engine, output, "a tensor given for an output");
  check_engine(engine, scratch, "scratch");
}

void check_memory(const OpRecord& record, std::span<const Tensor* const> inputs, std::size_t own_inputs,
                  std::span<const Tensor> outputs, const Tensor& scratch) {
  SmallVector<Extent, 8> written;
  SmallVector<Extent, 8> read;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].defined()) written.push_back({outputs[i], record.output_at(i).name});
  }
  const bool has_first_output = !outputs.empty() && outputs[0].defined();
  if (scratch.defined()) written.push_back({scratch, "scratch"});
  if (written.empty() && std::ranges::none_of(record.schema.inputs, &OperandSchema::mutated)) return;

  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]->defined()) continue;
    if (i >= own_inputs) {
      read.push_back({*inputs[i], "the epilogue's operand", true});
    } else if (const OperandSchema& operand = record.input_at(i, own_inputs); operand.mutated) {
      written.push_back({*inputs[i], operand.name});
    } else if (!operand.shape_only) {
      read.push_back({*inputs[i], operand.name, i < 32 && (record.traits.in_place_inputs >> i & 1U) != 0});
    }
  }

  constexpr std::size_t few = 8;
  const bool apart = written.size() > few && lie_apart(written, read);
  for (std::size_t i = 0; i < written.size(); ++i) {
    const Extent& target = written[i];
    const TensorState& state = *target.state;
    require(!state.read_only, "{} is written, but the tensor is read-only", target.name);
    require(!may_overlap_itself(state.spec), "{} is written, but {} with strides {} overlaps itself", target.name,
            state.spec.shape, state.spec.strides);
    if (apart) continue;
    for (std::size_t j = 0; j < i; ++j) {
      require(!target.overlaps(written[j]), "{} overlaps {}, and both are written", target.name, written[j].name);
    }
    for (const Extent& source : read) {
      const bool may_be_same = i == 0 && has_first_output && source.may_be_first_output;
      if (may_be_same && same_elements(state.data, state.spec, source.state->data, source.state->spec)) continue;
      require(!target.overlaps(source), "{} overlaps {}, {}", target.name, source.name,
              may_be_same ? "but in place they must be the same view" : "and this cannot be done in place");
    }
  }
  for (const Extent& target : written) target.state->storage->count_write();
}

}  // namespace ranvier::detail
