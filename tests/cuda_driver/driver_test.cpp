// The CUDA driver's own logic, and what it asks of cuBLASLt, against the stand-ins in mock/. NVRTC is the real one.
#include "gpu/runtime/driver.hpp"

#include <gtest/gtest.h>

#include <ranvier/error.hpp>
#include <thread>

#include "check/check.hpp"
#include "core/accelerator.hpp"
#include "core/device.hpp"
#include "core/storage.hpp"
#include "cuda_driver/mock/mock.hpp"

namespace ranvier::cuda_tests {
namespace {

using namespace detail;
using gpu::Handle;
using gpu::open_cuda;

const std::string small_kernel = R"(extern "C" __global__ void entry(int* place) { *place = 1; })";

std::string error_of(ErrorCode code, const std::function<void()>& function) {
  try {
    function();
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    return error.what();
  }
  return "no error";
}

class CudaDriver : public testing::Test {
 public:
  void SetUp() override {
    mock::state() = {};
    try {
      open_cuda({});
    } catch (const Error& error) {
      if (!std::string_view(error.what()).starts_with("engine: NVRTC")) throw;
      GTEST_SKIP() << error.what();
    }
  }
  void TearDown() override {
    EXPECT_EQ(mock::state().objects, 0);
    EXPECT_EQ(mock::state().stray_releases, 0);
    EXPECT_FALSE(mock::has_current_context());
  }
};

TEST_F(CudaDriver, SaysWhyItCannotStart) {
  const auto error = [](int device) {
    return error_of(ErrorCode::unsupported, [&] { open_cuda({.device = device}); });
  };
  EXPECT_EQ(error(2), "engine: there is no CUDA device 2; the driver has 2");
  mock::state().capability = 35;
  EXPECT_TRUE(error(0).starts_with("engine: the device's compute capability, 3.5, is too old for NVRTC")) << error(0);
  mock::state().start = CUDA_ERROR_NO_DEVICE;
  EXPECT_EQ(error(0), "engine: NVIDIA's driver finds no CUDA device");
}

TEST_F(CudaDriver, WorksOnAnyThreadAndLeavesItsContext) {
  const Engine engine = Engine::cuda();
  std::thread([&] {
    EXPECT_EQ(Tensor::from_values<float>({7}, 1, engine).item(), 7);
    EXPECT_FALSE(mock::has_current_context());
    CUcontext context = mock::context_of(1);
    cuCtxPushCurrent(context);
    EXPECT_EQ(Tensor::from_values<float>({8}, 1, engine).item(), 8);
    cuCtxPopCurrent(&context);
    EXPECT_EQ(context, mock::context_of(1));
    EXPECT_FALSE(mock::has_current_context());
  }).join();
}

TEST_F(CudaDriver, AWriteWaitsForTheConsumerThatLastHadTheMemory) {
  const Engine engine = Engine::cuda();
  const Handle stream = open_cuda({})->make_queue(nullptr);
  const auto waits_after = [&](void* consumers) {
    Tensor lent = Tensor::from_values<float>({7}, 1, engine);
    device_of(engine).accelerator()->take_back(raw_data(lent), consumers);
    lent = {};
    const mock::State before = mock::state();
    for (int write = 0; write < 2; ++write) Tensor::from_values<float>({8}, 1, engine);
    return std::pair(mock::state().holds - before.holds, mock::state().context_waits - before.context_waits);
  };
  EXPECT_EQ(waits_after(CU_STREAM_LEGACY), std::pair(1, 0));
  EXPECT_EQ(waits_after(stream.get()), std::pair(0, 1));
}

TEST_F(CudaDriver, TakesTheCallersStreamAndItsDevice) {
  const Handle stream = open_cuda({.device = 1})->make_queue(nullptr);
  const Engine engine = Engine::cuda({.queue = stream.get()});
  EXPECT_EQ(engine.isa(), "second");
  EXPECT_EQ(Stream::default_for(engine).native_handle(), stream.get());
  EXPECT_EQ(Stream::borrow(engine, CU_STREAM_LEGACY).native_handle(), CU_STREAM_LEGACY);
  EXPECT_EQ(error_of(ErrorCode::invalid_argument, [&] { Stream::borrow(Engine::cuda(), stream.get()); }),
            "stream: the CUstream is not of the primary context of CUDA device 0");
}

TEST_F(CudaDriver, BorrowsOnlyItsOwnDevicesMemory) {
  const auto driver = open_cuda({});
  const Handle memory = driver->allocate(64);
  EXPECT_EQ(driver->adopt_buffer(memory.get()).buffer.get(), memory.get());
  float on_host = 0;
  EXPECT_EQ(error_of(ErrorCode::invalid_argument, [&] { driver->adopt_buffer(&on_host); }),
            "borrow: the address is not in the memory of a CUDA device");
  EXPECT_EQ(error_of(ErrorCode::invalid_argument, [&] { open_cuda({.device = 1})->adopt_buffer(memory.get()); }),
            "borrow: the address is on CUDA device 0, but the engine is on 1");
}

TEST_F(CudaDriver, WaitsForAnUploadOnlyFromLockedMemory) {
  const auto driver = open_cuda({});
  const Handle queue = driver->make_queue(nullptr);
  const Handle memory = driver->allocate(8);
  const float value = 1;
  driver->upload(queue.get(), {memory.get(), 4}, &value, 4);
  EXPECT_EQ(mock::state().synchronisations, 0);
  mock::state().locked = &value;
  driver->upload(queue.get(), {memory.get(), 4}, &value, 4);
  EXPECT_EQ(mock::state().synchronisations, 1);
}

TEST_F(CudaDriver, GoesOnAfterMemoryRunsOut) {
  const Engine engine = Engine::cuda();
  mock::state().free_bytes = 1 << 16;
  EXPECT_NE(error_of(ErrorCode::out_of_memory, [&] { Tensor::empty(1 << 20, DType::f32, Layout::contiguous, engine); }),
            "no error");
  EXPECT_EQ(Tensor::from_values<float>({7}, 1, engine).item(), 7);
}

TEST_F(CudaDriver, CompilesToPtxOnlyForADeviceThatNvrtcDoesNotKnow) {
  for (const int capability : {90, 990}) {
    mock::state().capability = capability;
    const auto driver = open_cuda({});
    const std::string binary = driver->compile(small_kernel, true).binary;
    EXPECT_TRUE(driver->load(binary));
    EXPECT_EQ(mock::state().loaded_ptx, capability == 990);
    EXPECT_FALSE(driver->load("damaged"));
    EXPECT_NE(error_of(ErrorCode::internal, [&] { driver->compile("misspelt", false); }).find("misspelt"),
              std::string::npos);
  }
}

TEST_F(CudaDriver, PassesBuffersAndThenTheNumbers) {
  const auto driver = open_cuda({});
  const Handle queue = driver->make_queue(nullptr);
  const Handle kernel = driver->compile(small_kernel, false).kernel;
  void* const buffers[] = {queue.get(), nullptr};
  const Index numbers[] = {5, 6};
  const auto launch = [&] { driver->launch(queue.get(), kernel.get(), 3, 64, buffers, numbers); };
  EXPECT_EQ(error_of(ErrorCode::internal, launch), "CUDA's cuLaunchKernel failed with CUDA_ERROR_LAUNCH_FAILED");
  mock::state().launch = [&](unsigned groups, unsigned threads, CUstream stream, void** parameters) {
    const bool right = groups == 3 && threads == 64 && stream == queue.get() &&
                       *static_cast<void**>(parameters[0]) == buffers[0] && !*static_cast<void**>(parameters[1]) &&
                       static_cast<Index*>(parameters[2])[1] == 6;
    return right ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  };
  EXPECT_NO_THROW(launch());
}

// A launch would fail, so each of these is also one call of the library with no kernel of ours around it.
TEST_F(CudaDriver, DescribesProductsAsCublasReadsThem) {
  const Engine engine = Engine::cuda({.cache_folder = ""});
  for (const char* text : {"matmul/f32:5x7/f32:7x3", "matmul/f32:5x7,strides=1x6/f32:7x3,strides=1x9/f32:3",
                           "matmul/f32:5x7,strides=8x1/f32:7x3/f32:5x1/out:0,strides=1x5", "matmul/f32:7/f32:7x3/f32:3",
                           "matmul/f32:5x7/f32:7", "matmul/f32:5x1/f32:1x3", "matmul/f32:2x3x5x7/f32:2x3x7x4/f32:4",
                           "matmul/f32:5x7/f32:4x7x3", "matmul/f32:4x5x7,strides=7x28x1/f32:4x7x3,strides=7x1x28",
                           "linear/f32:2x5x7/f32:3x7/f32:3", "linear/bf16:5x7/bf16:3x7",
                           "linear,output_dtype=f32/bf16:5x7/bf16:3x7/f32:3"}) {
    const int before = mock::products();
    const check::Verdict verdict = check::check_case(check::parse_case(text), engine);
    EXPECT_TRUE(verdict.passed()) << text << ": " << verdict.failure;
    EXPECT_GT(mock::products(), before) << text;
    EXPECT_FALSE(mock::used_tf32());
  }
}

TEST_F(CudaDriver, LeavesANarrowResultsBiasToOurOwnKernel) {
  const int before = mock::products();
  const check::Case problem = check::parse_case("linear/bf16:5x7/bf16:3x7/bf16:3");
  EXPECT_NE(check::check_case(problem, Engine::cuda({.cache_folder = ""})).failure.find("cuLaunchKernel"),
            std::string::npos);
  EXPECT_GT(mock::products(), before);
}

TEST_F(CudaDriver, UsesTf32OnRequest) {
  const check::Case problem = check::parse_case("matmul/f32:5x7/f32:7x3");
  EXPECT_EQ(check::check_case(problem, Engine::cuda({.tf32 = true})).kernel, "cublaslt");
  EXPECT_TRUE(mock::used_tf32());
}

}  // namespace
}  // namespace ranvier::cuda_tests
