// A GPU engine from C.
#include <ranvier/error.hpp>

#include "capi/fixture.hpp"
#include "gpu/support.hpp"

namespace ranvier::gpu_tests {
namespace {

using test::fails;
using test::ok;

class GpuFromC : public test::CInterface {
 protected:
  void SetUp() override {
    try {
      kind_ = GpuTest::engine().kind();
    } catch (const Error& error) {
      if (setting("RANVIER_REQUIRE_GPU", 0) != 0) throw;
      GTEST_SKIP() << error.what();
    }
    gpu_ = make(rv_engine_destroy, rv_engine_create, kind_.c_str(), nullptr);
    queue_ = make(rv_stream_destroy, rv_stream_default, gpu_);
  }

  /// The latest handles end first, since a CUstream must outlive those that borrow it.
  void TearDown() override {
    while (!kept_.empty()) kept_.pop_back();
  }

  rv_tensor* on(const rv_engine* engine, const rv_tensor* tensor) {
    return make(rv_tensor_destroy, rv_tensor_to, tensor, engine);
  }
  std::vector<float> values_of(const rv_tensor* tensor) { return test::view_of(on(engine_, tensor)).to_vector(); }
  std::vector<float> relu_of(const rv_stream* stream, rv_tensor* input) {
    rv_tensor* output = nullptr;
    ok(rv_call(stream, op("relu"), &input, 1, &output, 1));
    return values_of(keep(output, rv_tensor_destroy));
  }

  const float data_[4] = {-1, 2, -3, 4};
  std::string kind_;
  rv_engine* gpu_ = nullptr;
  rv_stream* queue_ = nullptr;
};

TEST_F(GpuFromC, TensorsMoveOnlyWhenAsked) {
  rv_tensor* host = borrow(data_, {4});
  rv_tensor* output = nullptr;
  EXPECT_TRUE(fails(rv_call(queue_, op("relu"), &host, 1, &output, 1), "on the cpu engine"));
  rv_tensor* device = on(gpu_, host);
  const void* data = nullptr;
  EXPECT_TRUE(fails(rv_tensor_data(device, &data), "the host cannot reach it"));
  EXPECT_EQ(relu_of(queue_, device), (std::vector<float>{0, 2, 0, 4}));
}

TEST_F(GpuFromC, BuffersAndQueuesCanBeBorrowed) {
  void* queue = nullptr;
  void* buffer = nullptr;
  std::int64_t offset = -1;
  ok(rv_stream_native_handle(queue_, &queue));
  ok(rv_tensor_native_memory(on(gpu_, borrow(data_, {4})), &buffer, &offset));
  EXPECT_EQ(offset, 0);

  rv_engine_options* options = make(rv_engine_options_destroy, rv_engine_options_create);
  ok(rv_engine_options_set_queue(options, queue));
  ok(rv_engine_options_set_integer(options, "libraries", 0));
  const rv_engine* guest = make(rv_engine_destroy, rv_engine_create, kind_.c_str(), options);
  const std::int64_t shape = 3;
  rv_tensor* lent = make(rv_tensor_destroy, rv_tensor_borrow, guest, buffer, RV_F32, 1, &shape, nullptr,
                         RV_TENSOR_READ_ONLY, nullptr, nullptr);
  EXPECT_EQ(relu_of(make(rv_stream_destroy, rv_stream_borrow, guest, queue), lent), (std::vector<float>{0, 2, 0}));
}

TEST_F(GpuFromC, OptionsReachTheEngine) {
  rv_engine_options* options = make(rv_engine_options_destroy, rv_engine_options_create);
  ok(rv_engine_options_set_integer(options, "memory_limit", 4096));
  const std::int64_t shape = 2048;
  rv_tensor* tensor = nullptr;
  const rv_engine* small = make(rv_engine_destroy, rv_engine_create, kind_.c_str(), options);
  EXPECT_TRUE(fails(rv_tensor_create(small, RV_F32, 1, &shape, nullptr, &tensor), "limit of 4096", RV_OUT_OF_MEMORY));
  ok(rv_engine_options_set_integer(options, "device", 999));
  rv_engine* absent = nullptr;
  EXPECT_TRUE(fails(rv_engine_create(kind_.c_str(), options, &absent), "999", RV_UNSUPPORTED));
}

}  // namespace
}  // namespace ranvier::gpu_tests
