// Engines, streams and events in C.
#include <limits>

#include "base/format.hpp"
#include "capi/handles.hpp"
#include "core/device.hpp"

using namespace ranvier;
using namespace ranvier::detail;
using namespace ranvier::detail::capi;

static_assert(RV_LOG_WARNING == static_cast<int>(LogLevel::warning) &&
              RV_LOG_VERBOSE == static_cast<int>(LogLevel::verbose));

namespace {

[[noreturn]] void fail_unknown(std::string_view name, std::string_view known) {
  fail(ErrorCode::invalid_argument, "name is '{}', but must be {}", name, known);
}

Engine make_engine(std::string_view kind, const rv_engine_options& options) {
  if (kind == "cpu") return Engine::cpu(options.value);
  require(kind == "opencl" || kind == "cuda", "kind is '{}', but must be cpu, opencl or cuda", kind);
  GpuOptions gpu = options.gpu;
  gpu.verbose = options.value.verbose;
  gpu.memory_limit = options.value.memory_limit;
  gpu.log = options.value.log;
  return kind == "cuda" ? Engine::cuda(std::move(gpu)) : Engine::opencl(std::move(gpu));
}

void run_stream_function(rv_stream_function function, void* context) {
  const std::uint64_t failures_before = failure_count();
  const rv_status status = function(context);
  if (status == RV_OK) return;
  const bool is_known = status >= RV_INVALID_ARGUMENT && status <= RV_CANCELLED;
  // If it passes on the failure of one of our calls, that message would otherwise stay on the stream's thread.
  const std::string cause = failure_count() == failures_before ? "" : std::string(" after ") + rv_last_error();
  fail(is_known ? static_cast<ErrorCode>(status) : ErrorCode::internal, "a submitted function returned {}{}", status,
       cause);
}

}  // namespace

rv_status rv_engine_options_create(rv_engine_options** options) {
  return guarded(__func__, [&] {
    given(options, "options");
    *options = new_handle<rv_engine_options>({});
  });
}

void rv_engine_options_destroy(rv_engine_options* options) { destroy(options); }

rv_status rv_engine_options_set_integer(rv_engine_options* options, const char* name, int64_t value) {
  return guarded(__func__, [&] {
    EngineOptions& target = given(options, "options")->value;
    const std::string_view key = given(name, "name");
    const auto up_to = [&](std::int64_t most) {
      require(value >= 0 && value <= most, "{} is {}, but must be from 0 to {}", key, value, most);
      return value;
    };
    if (key == "threads") {
      target.threads = static_cast<int>(up_to(std::numeric_limits<int>::max()));
    } else if (key == "memory_limit") {
      target.memory_limit = static_cast<std::size_t>(up_to(std::numeric_limits<std::ptrdiff_t>::max()));
    } else if (key == "strict") {
      target.strict = up_to(1) == 1;
    } else if (key == "verbose") {
      target.verbose = up_to(1) == 1;
    } else if (key == "device") {
      options->gpu.device = static_cast<int>(up_to(std::numeric_limits<int>::max()));
    } else if (key == "tf32") {
      options->gpu.tf32 = up_to(1) == 1;
    } else if (key == "libraries") {
      options->gpu.libraries = up_to(1) == 1;
    } else {
      fail_unknown(key, "threads, memory_limit, strict, verbose, device, tf32 or libraries");
    }
  });
}

rv_status rv_engine_options_set_string(rv_engine_options* options, const char* name, const char* value) {
  return guarded(__func__, [&] {
    EngineOptions& target = given(options, "options")->value;
    const std::string_view key = given(name, "name");
    if (key == "max_isa") {
      target.max_isa = given(value, "value");
    } else if (key == "cache_folder") {
      options->gpu.cache_folder = given(value, "value");
    } else {
      fail_unknown(key, "max_isa or cache_folder");
    }
  });
}

rv_status rv_engine_options_set_queue(rv_engine_options* options, void* queue) {
  return guarded(__func__, [&] { given(options, "options")->gpu.queue = given(queue, "queue"); });
}

rv_status rv_engine_options_set_executor(rv_engine_options* options, rv_executor_function executor, void* context) {
  return guarded(__func__, [&] {
    using Work = std::function<void(int)>;
    given(executor, "executor");
    given(options, "options")->value.executor = [executor, context](int count, const Work& work) {
      const auto run_one = [](void* erased, std::int32_t index) { (*static_cast<const Work*>(erased))(index); };
      executor(context, count, run_one, const_cast<Work*>(&work));
    };
  });
}

rv_status rv_engine_options_set_allocator(rv_engine_options* options, rv_allocate_function allocate,
                                          rv_deallocate_function deallocate, void* context) {
  return guarded(__func__, [&] {
    given(allocate, "allocate");
    given(deallocate, "deallocate");
    given(options, "options")->value.allocator = {
        [allocate, context](std::size_t bytes, std::size_t alignment) { return allocate(context, bytes, alignment); },
        [deallocate, context](void* memory, std::size_t bytes) { deallocate(context, memory, bytes); }};
  });
}

rv_status rv_engine_options_set_log(rv_engine_options* options, rv_log_function log, void* context) {
  return guarded(__func__, [&] {
    given(log, "log");
    given(options, "options")->value.log = [log, context](LogLevel level, std::string_view line) {
      log(context, static_cast<rv_log_level>(level), std::string(line).c_str());
    };
  });
}

rv_status rv_engine_create(const char* kind, const rv_engine_options* options, rv_engine** engine) {
  return guarded(__func__, [&] {
    given(engine, "engine");
    *engine = new_handle<rv_engine>(make_engine(given(kind, "kind"), options ? *options : rv_engine_options()));
  });
}

rv_status rv_engine_default(rv_engine** engine) {
  return guarded(__func__, [&] {
    given(engine, "engine");
    *engine = new_handle<rv_engine>(default_engine());
  });
}

void rv_engine_destroy(rv_engine* engine) { destroy(engine); }

rv_status rv_engine_get_integer(const rv_engine* engine, const char* name, int64_t* value) {
  return guarded(__func__, [&] {
    const Engine& source = given(engine, "engine")->value;
    const std::string_view key = given(name, "name");
    given(value, "value");
    if (key == "threads") return offer(value, source.threads());
    if (key == "memory_in_use") return offer(value, source.memory_usage().in_use);
    if (key == "memory_cached") return offer(value, source.memory_usage().cached);
    if (key == "memory_peak") return offer(value, source.memory_usage().peak);
    fail_unknown(key, "threads, memory_in_use, memory_cached or memory_peak");
  });
}

rv_status rv_engine_get_string(const rv_engine* engine, const char* name, const char** value) {
  return guarded(__func__, [&] {
    const Engine& source = given(engine, "engine")->value;
    const std::string_view key = given(name, "name");
    given(value, "value");
    if (key == "kind") return offer(value, lasting(source.kind()));
    if (key == "isa") return offer(value, lasting(source.isa()));
    fail_unknown(key, "kind or isa");
  });
}

rv_status rv_engine_release_cached_memory(const rv_engine* engine) {
  return guarded(__func__, [&] { given(engine, "engine")->value.release_cached_memory(); });
}

rv_status rv_stream_create(const rv_engine* engine, rv_stream** stream) {
  return guarded(__func__, [&] {
    given(stream, "stream");
    *stream = new_handle<rv_stream>(Stream(given(engine, "engine")->value));
  });
}

rv_status rv_stream_default(const rv_engine* engine, rv_stream** stream) {
  return guarded(__func__, [&] {
    given(stream, "stream");
    *stream = new_handle<rv_stream>(Stream::default_for(given(engine, "engine")->value));
  });
}

rv_status rv_stream_borrow(const rv_engine* engine, void* queue, rv_stream** stream) {
  return guarded(__func__, [&] {
    given(stream, "stream");
    *stream = new_handle<rv_stream>(Stream::borrow(given(engine, "engine")->value, given(queue, "queue")));
  });
}

void rv_stream_destroy(rv_stream* stream) { destroy(stream); }

rv_status rv_stream_native_handle(const rv_stream* stream, void** queue) {
  return guarded(__func__, [&] { *given(queue, "queue") = given(stream, "stream")->value.native_handle(); });
}

rv_status rv_stream_submit(const rv_stream* stream, rv_stream_function function, void* context) {
  return guarded(__func__, [&] {
    given(function, "function");
    given(stream, "stream")->value.submit([function, context] { run_stream_function(function, context); });
  });
}

rv_status rv_stream_record(const rv_stream* stream, rv_event** event) {
  return guarded(__func__, [&] {
    given(event, "event");
    *event = new_handle<rv_event>(given(stream, "stream")->value.record());
  });
}

rv_status rv_stream_wait_for(const rv_stream* stream, const rv_event* event) {
  return guarded(__func__, [&] { given(stream, "stream")->value.wait_for(given(event, "event")->value); });
}

rv_status rv_stream_wait(const rv_stream* stream) {
  return guarded(__func__, [&] { given(stream, "stream")->value.wait(); });
}

void rv_event_destroy(rv_event* event) { destroy(event); }

rv_status rv_event_done(const rv_event* event, bool* done) {
  return guarded(__func__, [&] { *given(done, "done") = given(event, "event")->value.done(); });
}

rv_status rv_event_wait(const rv_event* event) {
  return guarded(__func__, [&] { given(event, "event")->value.wait(); });
}
