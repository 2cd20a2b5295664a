// Each allocation of a piece of work fails in turn, on the heap and in the engine.
#include <ranvier/ranvier.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <filesystem>
#include <future>
#include <memory>
#include <new>
#include <ranvier/nn/loader.hpp>
#include <ranvier/nn/optimizer.hpp>
#include <ranvier/onnx.hpp>
#include <ranvier/tensor_files.hpp>

#include "check/instance.hpp"
#include "hosts/host.hpp"

namespace ranvier::test {
namespace {

/// While it lives, an allocation fails after `granted` others, and if it is `lasting` so do all that follow.
class Shortage {
 public:
  Shortage(long granted, bool lasting) {
    left = granted;
    lasts = lasting;
    before_each_allocation([] {
      if (const long now = left--; now == 0 || (now < 0 && lasts)) throw std::bad_alloc();
    });
  }
  ~Shortage() { before_each_allocation(nullptr); }
  Shortage(const Shortage&) = delete;
  Shortage& operator=(const Shortage&) = delete;

  static bool was_felt() { return left < 0; }

 private:
  static inline std::atomic<long> left;
  static inline std::atomic<bool> lasts;
};

using Work = std::function<std::vector<Tensor>()>;

/// Nothing if memory ran out. Single failures get a new thread, which has no recycled objects to spare it any.
std::optional<std::vector<Tensor>> attempt(const Engine& engine, const Work& work, long granted, bool lasting) {
  const auto body = [&]() -> std::optional<std::vector<Tensor>> {
    const StreamScope scope(Stream::default_for(engine));
    try {
      const Shortage shortage(granted, lasting);
      return work();
    } catch (const std::bad_alloc&) {
      return std::nullopt;
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::out_of_memory) << error.what();
      return std::nullopt;
    }
  };
  return lasting ? body() : std::async(std::launch::async, body).get();
}

/// Work must give the right results, or else say that memory ran out and give them when it is tried again. Either way
/// the engine must get all its memory back. `prepare` makes the work afresh, with all that it refers to.
void expect_survives_shortages(const std::function<Work()>& prepare) {
  static const Engine engine =
      Engine::cpu({.threads = 1,
                   .allocator = {[](std::size_t bytes, std::size_t alignment) {
                                   return operator new(bytes, std::align_val_t{alignment});
                                 },
                                 [](void* memory, std::size_t) { operator delete(memory, std::align_val_t{64}); }},
                   .log = [](LogLevel, std::string_view) {}});
  const StreamScope scope(Stream::default_for(engine));
  const std::uint64_t expected = digest_of(prepare()());
  const std::size_t in_use = engine.memory_usage().in_use;
  int failures = 0;
  for (const bool lasting : {false, true}) {
    for (long granted = 0; granted == 0 || Shortage::was_felt(); ++granted) {
      {
        const Work work = prepare();
        engine.release_cached_memory();
        const std::optional<std::vector<Tensor>> results = attempt(engine, work, granted, lasting);
        failures += results ? 0 : 1;
        ASSERT_EQ(digest_of(results ? *results : work()), expected) << "at allocation " << granted;
      }
      ASSERT_EQ(engine.memory_usage().in_use, in_use) << "at allocation " << granted;
    }
  }
  EXPECT_GT(failures, 0);
}

TEST(FailedAllocation, InAnyOpLeavesItsInputsAsTheyWere) {
  for (const detail::OpRecord& record : detail::op_records()) {
    const check::Case problem = check::case_of(record.samples().front());
    SCOPED_TRACE(to_string(problem));
    const check::Data data(problem);
    expect_survives_shortages([&]() -> Work {
      const auto instance = std::make_shared<check::Instance>(problem, data, Engine(), check::Placement::engine);
      return [&, instance] {
        std::vector<Tensor> inputs = instance->operands;
        std::vector<Tensor> outputs = call(problem.op, inputs);
        return outputs.empty() ? std::move(inputs) : std::move(outputs);
      };
    });
  }
}

TEST(FailedAllocation, InStartingAnEnginesThreads) {
  const Tensor input = Tensor::full({1 << 17}, 2);
  expect_survives_shortages([&]() -> Work {
    return [&, engine = Engine::cpu({.threads = 3})]() -> std::vector<Tensor> {
      const StreamScope scope(Stream::default_for(engine));
      return {sum(exp(input))};
    };
  });
}

TEST(FailedAllocation, InTheLibrarysFirstUse) {
  expect_in_a_new_process([] {
    const auto works = [] { return sum(counting({4})).item() == 6; };
    int failures = 0;
    for (long granted = 0; granted == 0 || Shortage::was_felt(); granted += 1 + granted / 8) {
      try {
        const Shortage shortage(granted, true);
        if (!works()) return false;
      } catch (const std::bad_alloc&) {
        ++failures;
      }
    }
    return failures > 20 && works();
  });
}

TEST(FailedAllocation, InAPrimitiveAProgramOrABackwardPass) {
  for (const auto part : {&Service::run_primitive, &Service::run_program, &Service::run_ops_and_gradients}) {
    expect_survives_shortages([&]() -> Work {
      return [part, service = std::make_shared<Service>(Engine())] { return (*service.*part)(4); };
    });
  }
}

TEST(FailedAllocation, InTracingAndCompiling) {
  expect_survives_shortages([]() -> Work { return [] { return Service(Engine()).run_program(4); }; });
}

TEST(FailedAllocation, InFreeingATapeThatBranches) {
  expect_survives_shortages([]() -> Work {
    return []() -> std::vector<Tensor> {
      const Tensor leaf = noise({2}).set_requires_grad();
      const Tensor root = relu(exp(leaf) * (abs(leaf) + relu(leaf)));
      return {root.detach()};
    };
  });
}

TEST(FailedAllocation, InAStreamLeavesNothingHalfQueued) {
  expect_survives_shortages([]() -> Work {
    const auto stream = std::make_shared<Stream>(Engine());
    return [stream, input = noise({5})]() -> std::vector<Tensor> {
      try {
        const StreamScope scope(*stream);
        const Tensor result = exp(input);
        stream->submit([input, result] { call(Add{}, {input, input}, {result}); });
        stream->wait();
        return {result};
      } catch (...) {
        stream->wait();
        bool ran = false;
        stream->submit([&ran] { ran = true; });
        stream->wait();
        EXPECT_TRUE(ran);
        throw;
      }
    };
  });
}

TEST(FailedAllocation, InAnOptimizerOrALoader) {
  expect_survives_shortages([]() -> Work {
    return []() -> std::vector<Tensor> {
      const Tensor weight = noise({3, 2}).set_requires_grad();
      nn::Optimizer optimizer({weight}, Adam{}, 0.1);
      nn::Loader loader({noise({4, 2})}, {.batch_size = 2, .shuffle = true, .prefetch = 1});
      sum(linear(loader.next()[0], weight)).backward();
      optimizer.step();
      return {weight.detach()};
    };
  });
}

TEST(FailedAllocation, InSavingAndLoadingTensors) {
  const std::filesystem::path folder = testing::TempDir() + "ranvier-shortage-" + std::to_string(getpid());
  std::filesystem::create_directory(folder);
  const std::filesystem::path file = folder / "tensors";
  const Tensor tensor = noise({2, 3});
  expect_survives_shortages([&]() -> Work {
    return [&]() -> std::vector<Tensor> {
      npy::save(file, tensor);
      return {npy::load(file)};
    };
  });
  expect_survives_shortages([&]() -> Work {
    return [&]() -> std::vector<Tensor> {
      safetensors::save(file, {{{"a", tensor}}, {{"key", "value"}}});
      return {safetensors::load(file).tensors.at("a")};
    };
  });
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 1) << "a draft was left behind";
  std::filesystem::remove_all(folder);
}

/// Calls of the C interface, and their handles. It needs no memory itself.
class CCalls {
 public:
  template <class Function, class... Arguments>
  static void call(Function function, Arguments... arguments) {
    const rv_status status = [&]() noexcept { return function(arguments...); }();
    if (status == RV_OUT_OF_MEMORY) throw std::bad_alloc();
    if (status != RV_OK) throw std::runtime_error(rv_last_error());
  }
  template <class Handle, class Create, class... Arguments>
  static auto make(void (*destroy)(Handle*), Create create, Arguments... arguments) {
    Handle* handle = nullptr;
    call(create, arguments..., &handle);
    return std::unique_ptr<Handle, void (*)(Handle*)>(handle, destroy);
  }
};

TEST(FailedAllocation, InTheCInterfaceIsAStatusFromLoadingOnnxToAQueuedPrimitive) {
  const std::string model = onnx_model();
  const Floats values = noise({2, 32}).to_vector();
  Work work = [&]() -> std::vector<Tensor> {
    const std::array<std::int64_t, 2> shape{2, 32};
    const auto engine = CCalls::make(rv_engine_destroy, rv_engine_default);
    const auto input = CCalls::make(rv_tensor_destroy, rv_tensor_borrow, engine.get(), values.data(), RV_F32, 2U,
                                    shape.data(), nullptr, RV_TENSOR_READ_ONLY, nullptr, nullptr);
    const auto program = CCalls::make(rv_program_destroy, rv_program_load_onnx_bytes, engine.get(), model.data(),
                                      model.size(), nullptr, nullptr);
    rv_tensor* given = input.get();
    rv_tensor* made = nullptr;
    CCalls::call(rv_program_run, program.get(), &given, 1U, &made, 1U, nullptr);
    const std::unique_ptr<rv_tensor, void (*)(rv_tensor*)> output(made, rv_tensor_destroy);

    const auto op = CCalls::make(rv_op_destroy, rv_op_create, "subtract");
    const auto options = CCalls::make(rv_primitive_options_destroy, rv_primitive_options_create);
    CCalls::call(rv_primitive_options_set_constant, options.get(), "b", input.get());
    const auto primitive =
        CCalls::make(rv_primitive_destroy, rv_primitive_create, engine.get(), op.get(), options.get());
    const auto stream = CCalls::make(rv_stream_destroy, rv_stream_create, engine.get());
    CCalls::call(rv_primitive_run, primitive.get(), stream.get(), &made, 1U, &made, 1U, nullptr);
    const auto event = CCalls::make(rv_event_destroy, rv_stream_record, stream.get());
    CCalls::call(rv_event_wait, event.get());
    std::size_t length = 0;
    CCalls::call(rv_tensor_to_string, made, nullptr, 0U, &length);
    const void* data = nullptr;
    CCalls::call(rv_tensor_data, made, &data);
    return {Tensor::from_values(std::span(static_cast<const float*>(data), values.size()), {2, 32})};
  };
  expect_survives_shortages([&] { return work; });
}

}  // namespace
}  // namespace ranvier::test
