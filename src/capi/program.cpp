// Programs in C.
#include <algorithm>
#include <optional>
#include <ranvier/graph.hpp>
#include <ranvier/onnx.hpp>

#include "base/format.hpp"
#include "capi/handles.hpp"

using namespace ranvier;
using namespace ranvier::detail;
using namespace ranvier::detail::capi;

// NOLINTBEGIN(readability-identifier-naming)
struct rv_program {
  struct Model {
    Program program;
    std::map<std::string, std::string> metadata;
  } value;
};
struct rv_program_options {
  CompileOptions value;
};
struct rv_run_options {
  RunOptions value;
  std::optional<Stream> stream{};
};
// NOLINTEND(readability-identifier-naming)

namespace {

const Program& program_of(const rv_program* handle) { return given(handle, "program")->value.program; }

void compile_model(const rv_engine* engine, FunctionRef<Graph()> load, const rv_program_options* options,
                   rv_program** program) {
  given(program, "program");
  const Engine& target = given(engine, "engine")->value;
  const StreamScope scope(Stream::default_for(target));
  Graph graph = load();
  std::map<std::string, std::string> metadata = graph.metadata();
  Program compiled = std::move(graph).compile(target, options ? options->value : CompileOptions());
  target.release_cached_memory();
  *program = new_handle<rv_program>({std::move(compiled), std::move(metadata)});
}

void describe_port(const std::vector<Port>& ports, std::size_t index, const char** name, rv_dtype* dtype,
                   std::size_t* rank, const std::int64_t** shape) {
  require(index < ports.size(), "the index is {}, but there are {}", index, ports.size());
  const Port& port = ports[index];
  offer(name, port.name.c_str());
  offer(dtype, port.dtype);
  offer(rank, port.shape.size());
  offer(shape, port.any_rank ? nullptr : port.shape.begin());
}

}  // namespace

rv_status rv_program_options_create(rv_program_options** options) {
  return guarded(__func__, [&] {
    given(options, "options");
    *options = new_handle<rv_program_options>({});
  });
}

void rv_program_options_destroy(rv_program_options* options) { destroy(options); }

rv_status rv_program_options_set_string(rv_program_options* options, const char* name, const char* value) {
  return guarded(__func__, [&] {
    given(options, "options");
    require(std::string_view(given(name, "name")) == "conv_algorithm",
            "there is no option '{}'; there is conv_algorithm", name);
    const std::string_view choice = given(value, "value");
    require(choice == "automatic" || choice == "direct", "conv_algorithm is '{}', but must be automatic or direct",
            choice);
    options->value.conv_algorithm = choice == "direct" ? ConvAlgorithm::direct : ConvAlgorithm::automatic;
  });
}

rv_status rv_program_options_disable_pass(rv_program_options* options, const char* pass) {
  return guarded(__func__, [&] { given(options, "options")->value.disabled_passes.emplace_back(given(pass, "pass")); });
}

rv_status rv_program_load_onnx(const rv_engine* engine, const char* path, const rv_program_options* options,
                               rv_program** program) {
  return guarded(__func__, [&] {
    const std::filesystem::path file = given(path, "path");
    compile_model(engine, [&] { return onnx::load(file); }, options, program);
  });
}

rv_status rv_program_load_onnx_bytes(const rv_engine* engine, const void* bytes, size_t count, const char* folder,
                                     const rv_program_options* options, rv_program** program) {
  return guarded(__func__, [&] {
    const std::span model = given(static_cast<const std::byte*>(bytes), count, "bytes");
    compile_model(engine, [&] { return onnx::load(model, folder ? folder : ""); }, options, program);
  });
}

void rv_program_destroy(rv_program* program) { destroy(program); }

rv_status rv_program_describe(const rv_program* program, size_t* input_count, size_t* output_count) {
  return guarded(__func__, [&] {
    offer(input_count, program_of(program).inputs().size());
    offer(output_count, program_of(program).outputs().size());
  });
}

rv_status rv_program_describe_input(const rv_program* program, size_t index, const char** name, rv_dtype* dtype,
                                    size_t* rank, const int64_t** shape) {
  return guarded(__func__, [&] { describe_port(program_of(program).inputs(), index, name, dtype, rank, shape); });
}

rv_status rv_program_describe_output(const rv_program* program, size_t index, const char** name, rv_dtype* dtype,
                                     size_t* rank, const int64_t** shape) {
  return guarded(__func__, [&] { describe_port(program_of(program).outputs(), index, name, dtype, rank, shape); });
}

rv_status rv_program_get_metadata(const rv_program* program, const char* key, const char** value) {
  return guarded(__func__, [&] {
    const auto& metadata = given(program, "program")->value.metadata;
    const auto found = metadata.find(given(key, "key"));
    *given(value, "value") = found == metadata.end() ? nullptr : found->second.c_str();
  });
}

rv_status rv_program_get_integer(const rv_program* program, const char* name, int64_t* value) {
  return guarded(__func__, [&] {
    const ProgramMemory memory = program_of(program).memory_usage();
    const std::string_view wanted = given(name, "name");
    require(wanted == "memory_constants" || wanted == "memory_arenas",
            "there is no integer '{}'; there are memory_constants and memory_arenas", wanted);
    *given(value, "value") = static_cast<std::int64_t>(wanted == "memory_arenas" ? memory.arenas : memory.constants);
  });
}

rv_status rv_program_release_memory(const rv_program* program) {
  return guarded(__func__, [&] { program_of(program).release_memory(); });
}

rv_status rv_program_to_string(const rv_program* program, char* buffer, size_t capacity, size_t* length) {
  return guarded(__func__, [&] { write_text(to_string(program_of(program)), buffer, capacity, length); });
}

rv_status rv_program_to_graphviz(const rv_program* program, char* buffer, size_t capacity, size_t* length) {
  return guarded(__func__, [&] { write_text(to_graphviz(program_of(program)), buffer, capacity, length); });
}

rv_status rv_run_options_create(rv_run_options** options) {
  return guarded(__func__, [&] {
    given(options, "options");
    *options = new_handle<rv_run_options>({});
  });
}

void rv_run_options_destroy(rv_run_options* options) { destroy(options); }

rv_status rv_run_options_set_cancel(rv_run_options* options, rv_cancel_function cancelled, void* context) {
  return guarded(__func__, [&] {
    given(cancelled, "cancelled");
    given(options, "options")->value.cancelled = [=] { return cancelled(context); };
  });
}

rv_status rv_run_options_set_stream(rv_run_options* options, const rv_stream* stream) {
  return guarded(__func__, [&] { given(options, "options")->stream = given(stream, "stream")->value; });
}

rv_status rv_program_run(const rv_program* program, rv_tensor* const* inputs, size_t input_count, rv_tensor** outputs,
                         size_t output_count, const rv_run_options* options) {
  return guarded(__func__, [&] {
    const Program& runner = program_of(program);
    const std::span places = given(outputs, output_count, "outputs");
    require(places.size() <= runner.outputs().size(), "there are {} places for outputs, but the program has {}",
            places.size(), runner.outputs().size());
    std::vector<Tensor> targets(runner.outputs().size());
    std::ranges::copy(GatheredTensors(places).list(), targets.begin());
    std::optional<StreamScope> scope;
    if (options && options->stream) {
      require(options->stream->engine() == runner.engine(), "the stream belongs to another engine than the program");
      scope.emplace(*options->stream);
    }
    const RunOptions defaults;
    const std::vector<Tensor> results = runner(GatheredTensors(given(inputs, input_count, "inputs")).list(), targets,
                                               options ? options->value : defaults);
    store_handles(places, [&](std::size_t i) { return !places[i]; }, [&](std::size_t i) { return results[i]; });
  });
}
