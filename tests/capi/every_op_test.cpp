#include <algorithm>
#include <cstring>
#include <ranvier/error.hpp>
#include <string>
#include <variant>

#include "capi/fixture.hpp"
#include "check/instance.hpp"
#include "cpu/plans/planner.hpp"

namespace ranvier::test {
namespace {

using detail::OpRecord;

/// Sets every option as a binding would, by the function for its type.
void copy_options(const Op& from, rv_op* to) {
  for (const OptionSchema& option : from.schema().options) {
    const std::string name(option.name);
    const OptionValue value = from.get(name);
    if (const auto* flag = std::get_if<bool>(&value)) {
      ok(rv_op_set_boolean(to, name.c_str(), *flag));
    } else if (const auto* integer = std::get_if<std::int64_t>(&value)) {
      ok(rv_op_set_integer(to, name.c_str(), *integer));
    } else if (const auto* real = std::get_if<double>(&value)) {
      ok(rv_op_set_real(to, name.c_str(), *real));
    } else if (const auto* choice = std::get_if<std::string>(&value)) {
      ok(rv_op_set_choice(to, name.c_str(), choice->c_str()));
    } else if (const auto* integers = std::get_if<Sizes>(&value)) {
      ok(rv_op_set_integers(to, name.c_str(), integers->data(), integers->size()));
    } else if (const auto* reals = std::get_if<std::vector<double>>(&value)) {
      ok(rv_op_set_reals(to, name.c_str(), reals->data(), reals->size()));
    } else {
      ok(rv_op_unset(to, name.c_str()));
    }
  }
}

/// The first of an op's samples with the most inputs, among those in which none is empty or a lone number.
check::Case fullest_case(const OpRecord& record) {
  const auto fullness = [](const detail::Sample& sample) {
    const auto count = [](const detail::SampleInput& input) { return detail::element_count(input.shape); };
    const bool is_trivial = std::ranges::count(sample.inputs, 0, count) > 0 ||
                            std::ranges::count(sample.inputs, 1, count) == std::ssize(sample.inputs);
    const auto absent = std::ranges::count(sample.inputs, DType::none, &detail::SampleInput::dtype);
    return is_trivial ? -1 : std::ssize(sample.inputs) - absent;
  };
  return check::case_of(std::ranges::max(record.samples(), {}, fullness));
}

bool same_bits(const Tensor& a, const Tensor& b) {
  if (a.spec() != b.spec()) return false;
  const auto bytes = static_cast<std::size_t>(a.element_count() * bits_of(a.dtype()) / 8);
  return bytes == 0 || std::memcmp(a.data<const void>(), b.data<const void>(), bytes) == 0;
}

TEST_F(CInterface, RunsEveryOpOnAStrictEngineToTheBitsThatCppGives) {
  rv_engine_options* options = make(rv_engine_options_destroy, rv_engine_options_create);
  ok(rv_engine_options_set_integer(options, "strict", 1));
  use_engine(options);
  const Engine strict = Engine::cpu({.strict = true});
  const StreamScope scope(Stream::default_for(strict));

  for (const OpRecord& record : detail::op_records()) {
    if (std::ranges::count(detail::cpu::planners(), record.schema.name, &detail::cpu::Planner::op) == 0) continue;
    const check::Case problem = fullest_case(record);
    SCOPED_TRACE(to_string(problem));
    // Each side has its own inputs, which the op may change.
    const check::Instance for_cpp(problem, strict);
    const check::Instance for_c(problem, strict);
    std::vector<Tensor> expected;
    try {
      expected = call(problem.op, for_cpp.operands);
    } catch (const Error& error) {
      ADD_FAILURE() << error.what();
      continue;
    }

    rv_op* same_op = op(std::string(record.schema.name).c_str());
    copy_options(problem.op, same_op);
    std::vector<rv_tensor*> inputs;
    for (const Tensor& input : for_c.operands) inputs.push_back(input.defined() ? borrow(input) : nullptr);
    std::vector<rv_tensor*> outputs(expected.size());
    ASSERT_EQ(rv_call(stream_, same_op, inputs.data(), inputs.size(), outputs.data(), outputs.size()), RV_OK)
        << rv_last_error();
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      EXPECT_TRUE(same_bits(view_of(keep(outputs[i], rv_tensor_destroy)), expected[i])) << "output " << i;
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] == nullptr || !record.input_at(i, inputs.size()).mutated) continue;
      EXPECT_TRUE(same_bits(for_c.operands[i], for_cpp.operands[i])) << "input " << i;
    }
  }
}

}  // namespace
}  // namespace ranvier::test
