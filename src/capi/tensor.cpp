// Tensors and specs in C.
#include <algorithm>

#include "base/format.hpp"
#include "base/shape.hpp"
#include "capi/handles.hpp"

using namespace ranvier;
using namespace ranvier::detail;
using namespace ranvier::detail::capi;

static_assert(DType{RV_F32} == DType::f32 && DType{RV_F64} == DType::f64 && DType{RV_F16} == DType::f16 &&
              DType{RV_BF16} == DType::bf16 && DType{RV_I8} == DType::i8 && DType{RV_U8} == DType::u8 &&
              DType{RV_I16} == DType::i16 && DType{RV_I32} == DType::i32 && DType{RV_I64} == DType::i64 &&
              DType{RV_BOOLEAN} == DType::boolean && RV_OPEN_DIM == open_dim);

namespace {

Dims shape_from(std::size_t rank, const std::int64_t* shape) {
  require(rank <= max_rank, "rank is {}, but can be at most {}", rank, max_rank);
  return Dims(given(shape, rank, "shape"));
}

TensorSpec spec_from(rv_dtype dtype, std::size_t rank, const std::int64_t* shape, const std::int64_t* strides) {
  if (dtype < RV_F32 || dtype > RV_BOOLEAN) fail(ErrorCode::invalid_type, "dtype is {}, which is no type", dtype);
  TensorSpec spec{static_cast<DType>(dtype), shape_from(rank, shape)};
  if (strides) spec.strides = Dims(std::span(strides, rank));
  return spec;
}

void offer_spec(const TensorSpec& spec, rv_dtype* dtype, std::size_t* rank, const std::int64_t** shape,
                const std::int64_t** strides) {
  offer(dtype, spec.dtype);
  offer(rank, spec.rank());
  offer(shape, spec.shape.begin());
  offer(strides, spec.strides.size() == spec.rank() ? spec.strides.begin() : nullptr);
}

struct Loan {
  Loan() = default;
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    if (release) release(context);
  }
  rv_release_function release = nullptr;
  void* context = nullptr;
};

}  // namespace

rv_status rv_channels_last_strides(size_t rank, const int64_t* shape, int64_t* strides) {
  return guarded(__func__, [&] {
    given(strides, rank, "strides");
    const Dims sizes = checked_spec({DType::u8, shape_from(rank, shape)}).shape;
    std::ranges::copy(strides_for(sizes, Layout::channels_last), strides);
  });
}

rv_status rv_spec_create(rv_dtype dtype, size_t rank, const int64_t* shape, const int64_t* strides, rv_spec** spec) {
  return guarded(__func__, [&] {
    given(spec, "spec");
    *spec = new_handle<rv_spec>(spec_from(dtype, rank, shape, strides));
  });
}

void rv_spec_destroy(rv_spec* spec) { destroy(spec); }

rv_status rv_spec_describe(const rv_spec* spec, rv_dtype* dtype, size_t* rank, const int64_t** shape,
                           const int64_t** strides) {
  return guarded(__func__, [&] { offer_spec(given(spec, "spec")->value, dtype, rank, shape, strides); });
}

rv_status rv_tensor_create(const rv_engine* engine, rv_dtype dtype, size_t rank, const int64_t* shape,
                           const int64_t* strides, rv_tensor** tensor) {
  return guarded(__func__, [&] {
    given(tensor, "tensor");
    const Engine& owner = given(engine, "engine")->value;
    *tensor = new_handle<rv_tensor>(Tensor::from_spec(spec_from(dtype, rank, shape, strides), owner));
  });
}

rv_status rv_tensor_borrow(const rv_engine* engine, const void* data, rv_dtype dtype, size_t rank, const int64_t* shape,
                           const int64_t* strides, uint32_t flags, rv_release_function release, void* context,
                           rv_tensor** tensor) {
  return guarded(__func__, [&] {
    given(tensor, "tensor");
    require(flags <= RV_TENSOR_READ_ONLY, "flags is {}, but the only flag is RV_TENSOR_READ_ONLY", flags);
    const std::shared_ptr<Loan> loan = release ? make_recycled<Loan>() : nullptr;
    BorrowOptions options{.read_only = flags != 0, .owner = loan, .engine = given(engine, "engine")->value};
    *tensor = new_handle<rv_tensor>(
        Tensor::borrow(const_cast<void*>(data), spec_from(dtype, rank, shape, strides), std::move(options)));
    // Only now: after a failure, the memory is still the caller's.
    if (!loan) return;
    loan->release = release;
    loan->context = context;
  });
}

rv_status rv_tensor_as_strided(const rv_tensor* tensor, size_t rank, const int64_t* shape, const int64_t* strides,
                               int64_t offset, rv_tensor** view) {
  return guarded(__func__, [&] {
    given(view, "view");
    const Tensor& base = given(tensor, "tensor")->value;
    const TensorSpec spec = checked_spec(spec_from(static_cast<rv_dtype>(base.dtype()), rank, shape, strides));
    *view = new_handle<rv_tensor>(base.as_strided(spec.shape, spec.strides, offset));
  });
}

rv_status rv_tensor_to(const rv_tensor* tensor, const rv_engine* engine, rv_tensor** result) {
  return guarded(__func__, [&] {
    given(result, "result");
    *result = new_handle<rv_tensor>(given(tensor, "tensor")->value.to(given(engine, "engine")->value));
  });
}

void rv_tensor_destroy(rv_tensor* tensor) { destroy(tensor); }

rv_status rv_tensor_describe(const rv_tensor* tensor, rv_dtype* dtype, size_t* rank, const int64_t** shape,
                             const int64_t** strides, uint32_t* flags) {
  return guarded(__func__, [&] {
    offer_spec(given(tensor, "tensor")->value.spec(), dtype, rank, shape, strides);
    offer(flags, tensor->value.read_only() ? RV_TENSOR_READ_ONLY : 0);
  });
}

rv_status rv_tensor_data(const rv_tensor* tensor, const void** data) {
  return guarded(__func__, [&] {
    given(data, "data");
    *data = given(tensor, "tensor")->value.data<const void>();
  });
}

rv_status rv_tensor_mutable_data(const rv_tensor* tensor, void** data) {
  return guarded(__func__, [&] {
    given(data, "data");
    require(!given(tensor, "tensor")->value.read_only(), "the tensor is read-only; rv_tensor_data can read it");
    *data = tensor->value.data();
  });
}

rv_status rv_tensor_native_memory(const rv_tensor* tensor, void** handle, int64_t* byte_offset) {
  return guarded(__func__, [&] {
    given(handle, "handle");
    given(byte_offset, "byte_offset");
    const NativeMemory memory = given(tensor, "tensor")->value.native_memory();
    *handle = memory.handle;
    *byte_offset = memory.byte_offset;
  });
}

rv_status rv_tensor_to_string(const rv_tensor* tensor, char* buffer, size_t capacity, size_t* length) {
  return guarded(__func__, [&] { write_text(to_string(given(tensor, "tensor")->value), buffer, capacity, length); });
}
