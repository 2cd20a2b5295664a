// The CUDA engine's convolution and matmul, taking turns with calls of cuDNN and cuBLASLt that share no code with it.
//
// The direct side gets the fastest algorithm that a trial finds, whether or not it repeats its bits. Both queue ten
// calls on the same stream and tensors before they wait.
#include <cublasLt.h>
#include <cudnn.h>

#include <cmath>
#include <cstdio>
#include <ranvier/ranvier.hpp>
#include <stdexcept>

#include "bench/timing.hpp"

namespace {

namespace rv = ranvier;
using rv::Tensor;

constexpr int calls_per_wait = 10;
constexpr std::size_t workspace_bytes = std::size_t{1} << 30;
constexpr std::size_t cublas_workspace_bytes = 32 << 20;
constexpr int cublas_candidates = 8;
constexpr float one = 1;
constexpr float zero = 0;

struct Precision {
  const char* name;
  rv::DType dtype;
  bool tf32;
  /// Between the two sides' results.
  double most_error;
};

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) throw std::runtime_error(cudnnGetErrorString(status));
}
void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasLtGetStatusName(status));
}

void* address_of(const Tensor& tensor) { return tensor.native_memory().handle; }

/// The few descriptors that it makes are left to the end of the process.
class Contest {
 public:
  explicit Contest(const Precision& precision)
      : precision_(precision), engine_(rv::Engine::cuda({.tf32 = precision.tf32})) {
    check(cudnnCreate(&cudnn_));
    check(cudnnSetStream(cudnn_, native_stream()));
    check(cublasLtCreate(&cublas_));
  }

  bool all_agreed() const { return all_agreed_; }

  void convolve(int batch, int inputs, int outputs, int size, int kernel, int stride) {
    const Tensor x = draw({batch, inputs, size, size}, rv::Layout::channels_last);
    const Tensor w = draw({outputs, inputs, kernel, kernel}, rv::Layout::channels_last);
    const rv::Primitive ours(engine_, rv::Conv{.stride = stride, .padding = kernel / 2});
    const Tensor y = ours({x, w})[0];
    const Tensor direct_y = Tensor::from_spec(y.spec(), engine_);

    const bool narrow = precision_.dtype == rv::DType::bf16;
    const cudnnDataType_t type = narrow ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
    const auto describe = [&](int channels, int side) {
      cudnnTensorDescriptor_t tensor = nullptr;
      check(cudnnCreateTensorDescriptor(&tensor));
      check(cudnnSetTensor4dDescriptor(tensor, CUDNN_TENSOR_NHWC, type, batch, channels, side, side));
      return tensor;
    };
    cudnnTensorDescriptor_t input = describe(inputs, size);
    cudnnTensorDescriptor_t output = describe(outputs, static_cast<int>(y.shape()[2]));
    cudnnFilterDescriptor_t filter = nullptr;
    check(cudnnCreateFilterDescriptor(&filter));
    check(cudnnSetFilter4dDescriptor(filter, type, CUDNN_TENSOR_NHWC, outputs, inputs, kernel, kernel));
    cudnnConvolutionDescriptor_t window = nullptr;
    check(cudnnCreateConvolutionDescriptor(&window));
    check(cudnnSetConvolution2dDescriptor(window, kernel / 2, kernel / 2, stride, stride, 1, 1, CUDNN_CROSS_CORRELATION,
                                          CUDNN_DATA_FLOAT));
    check(cudnnSetConvolutionMathType(window, narrow || precision_.tf32 ? CUDNN_TENSOR_OP_MATH : CUDNN_FMA_MATH));

    std::vector<Candidate> candidates;
    for (int algorithm = 0; algorithm < CUDNN_CONVOLUTION_FWD_ALGO_COUNT; ++algorithm) {
      candidates.emplace_back([&, algorithm, from = address_of(x), by = address_of(w), to = address_of(direct_y)] {
        return cudnnConvolutionForward(cudnn_, &one, input, from, filter, by, window,
                                       static_cast<cudnnConvolutionFwdAlgo_t>(algorithm), workspace_, workspace_bytes,
                                       &zero, output, to) == CUDNN_STATUS_SUCCESS;
      });
    }
    compare("conv " + to_string(x.shape()) + " " + to_string(w.shape()), ours, {x, w}, y, candidates, direct_y);
  }

  void multiply(int m, int k, int n) {
    const Tensor a = draw({m, k}, rv::Layout::contiguous);
    const Tensor b = draw({k, n}, rv::Layout::contiguous);
    const rv::Primitive ours(engine_, rv::Matmul{});
    const Tensor y = ours({a, b})[0];
    const Tensor direct_y = Tensor::from_spec(y.spec(), engine_);

    // Column-major, so it is yᵀ = bᵀ·aᵀ.
    const auto describe = [&](int rows, int columns) {
      cublasLtMatrixLayout_t layout = nullptr;
      check(cublasLtMatrixLayoutCreate(&layout, precision_.dtype == rv::DType::bf16 ? CUDA_R_16BF : CUDA_R_32F,
                                       static_cast<std::uint64_t>(rows), static_cast<std::uint64_t>(columns), rows));
      return layout;
    };
    cublasLtMatrixLayout_t first = describe(n, k);
    cublasLtMatrixLayout_t second = describe(k, m);
    cublasLtMatrixLayout_t result = describe(n, m);
    cublasLtMatmulDesc_t operation = nullptr;
    check(cublasLtMatmulDescCreate(&operation, precision_.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                                   CUDA_R_32F));
    cublasLtMatmulPreference_t preference = nullptr;
    check(cublasLtMatmulPreferenceCreate(&preference));
    check(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                               &cublas_workspace_bytes, sizeof cublas_workspace_bytes));
    cublasLtMatmulHeuristicResult_t choices[cublas_candidates] = {};
    int found = 0;
    check(cublasLtMatmulAlgoGetHeuristic(cublas_, operation, first, second, result, result, preference,
                                         cublas_candidates, choices, &found));

    std::vector<Candidate> candidates;
    for (int i = 0; i < found; ++i) {
      candidates.emplace_back([&, i, left = address_of(b), right = address_of(a), to = address_of(direct_y)] {
        return cublasLtMatmul(cublas_, operation, &one, left, first, right, second, &zero, to, result, to, result,
                              &choices[i].algo, workspace_, cublas_workspace_bytes,
                              native_stream()) == CUBLAS_STATUS_SUCCESS;
      });
    }
    compare("matmul " + to_string(a.shape()) + " " + to_string(b.shape()), ours, {a, b}, y, candidates, direct_y);
  }

 private:
  /// Queues one call, or returns false if its algorithm does not apply.
  using Candidate = std::function<bool()>;

  cudaStream_t native_stream() const { return static_cast<cudaStream_t>(stream_.native_handle()); }

  Tensor draw(const rv::Dims& shape, rv::Layout layout) const {
    return rv::normal(rv::advance_random_state(state_), {.shape = shape, .dtype = precision_.dtype})
        .to(layout)
        .to(engine_);
  }

  rv::tools::Side side_of(const std::function<void()>& call) const {
    const auto run = [this, call] {
      for (int i = 0; i < calls_per_wait; ++i) call();
      stream_.wait();
    };
    return {run, [] {}};
  }

  const Candidate& fastest_of(const std::vector<Candidate>& candidates) const {
    const Candidate* fastest = nullptr;
    double least = INFINITY;
    for (const Candidate& candidate : candidates) {
      const double seconds = candidate() ? rv::tools::time_block(side_of(candidate).run, 0, 5e-3) : INFINITY;
      if (seconds < least) fastest = &candidate;
      least = std::min(least, seconds);
    }
    if (!fastest) throw std::runtime_error("the library has no algorithm for a problem");
    return *fastest;
  }

  void compare(const std::string& name, const rv::Primitive& ours, const std::vector<Tensor>& inputs, const Tensor& y,
               const std::vector<Candidate>& candidates, const Tensor& direct_y) {
    const rv::tools::Comparison times = rv::tools::time_in_turns(side_of([&] { ours.run(stream_, inputs, {y}); }),
                                                                 side_of(fastest_of(candidates)), 0.2);
    const Tensor theirs = rv::cast(direct_y.to(rv::Engine()), rv::DType::f32);
    const Tensor difference = rv::cast(y.to(rv::Engine()), rv::DType::f32) - theirs;
    const double error = std::sqrt(rv::sum(difference * difference).item() / rv::sum(theirs * theirs).item());
    const bool agree = error <= precision_.most_error;
    all_agreed_ = all_agreed_ && agree;
    std::printf("%5s%12.1f%12.1f%10.2f%12.1e  %-16s%s%s\n", precision_.name, times.seconds * 1e6 / calls_per_wait,
                times.peer_seconds * 1e6 / calls_per_wait, times.speedup, error,
                ours.explain({inputs[0].spec(), inputs[1].spec()}).kernel.c_str(), name.c_str(),
                agree ? "" : "  they differ");
    std::fflush(stdout);
  }

  Precision precision_;
  rv::Engine engine_;
  rv::Stream stream_ = rv::Stream::default_for(engine_);
  Tensor state_ = rv::random_state(0);
  Tensor workspace_tensor_ = Tensor::empty(workspace_bytes, rv::DType::u8, rv::Layout::contiguous, engine_);
  void* workspace_ = address_of(workspace_tensor_);
  cudnnHandle_t cudnn_ = nullptr;
  cublasLtHandle_t cublas_ = nullptr;
  bool all_agreed_ = true;
};

}  // namespace

int main() try {
  std::printf("%5s%12s%12s%10s%12s  %-16s%s\n", "type", "ranvier us", "direct us", "speed-up", "difference", "kernel",
              "problem");
  bool agreed = true;
  for (const Precision& precision : {Precision{"f32", rv::DType::f32, false, 2e-5},
                                     {"tf32", rv::DType::f32, true, 0x1p-9},
                                     {"bf16", rv::DType::bf16, false, 0x1p-7}}) {
    Contest contest(precision);
    // From ResNet-50.
    contest.convolve(32, 3, 64, 224, 7, 2);
    contest.convolve(32, 64, 64, 56, 3, 1);
    contest.convolve(32, 64, 256, 56, 1, 1);
    contest.convolve(32, 128, 128, 56, 3, 2);
    contest.convolve(32, 256, 256, 14, 3, 1);
    contest.convolve(32, 2048, 512, 7, 1, 1);
    contest.convolve(1, 128, 128, 28, 3, 1);
    // From transformers.
    contest.multiply(128, 768, 768);
    contest.multiply(4096, 768, 3072);
    contest.multiply(8, 4096, 4096);
    contest.multiply(4096, 4096, 4096);
    agreed = agreed && contest.all_agreed();
  }
  return agreed ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "gpu_vs_libraries: %s\n", error.what());
  return 1;
}
