#pragma once

#include <ranvier/export.h>

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <optional>
#include <ranges>
#include <ranvier/dims.hpp>
#include <ranvier/dtype.hpp>
#include <ranvier/engine.hpp>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace ranvier {

namespace detail {
struct TensorState;
}

/// The two orders in memory that have names; a tensor may have any strides. Dimensions are always listed as N, C, then
/// spatial. `contiguous` keeps them in that order, which is channels-first; `channels_last` moves C innermost.
enum class Layout { contiguous, channels_last };

/// A tensor without its data. Strides count elements; empty strides mean contiguous. The default is an absent tensor.
struct TensorSpec {
  DType dtype = DType::none;
  Dims shape{};
  Dims strides{};

  bool defined() const noexcept { return dtype != DType::none; }
  int rank() const noexcept { return shape.size(); }
  friend bool operator==(const TensorSpec&, const TensorSpec&) noexcept = default;
};

/// The strides of a tensor of this shape that has no gaps.
RANVIER_API Dims strides_for(const Dims& shape, Layout layout = Layout::contiguous);

struct BorrowOptions {
  /// The library refuses to write to such a tensor or its views. Borrowing a pointer to const implies it.
  bool read_only = false;
  /// Kept for as long as the memory is in use. Without one, the caller keeps the memory alive until the work is done.
  std::shared_ptr<const void> owner{};
  /// By default the current engine, or the default one if that is a GPU's. On a GPU, `data` is the device's memory: a
  /// `CUdeviceptr`, or a `cl_mem` of the engine's context.
  std::optional<Engine> engine{};
  /// From `data` to the element whose indices are all 0.
  std::int64_t byte_offset = 0;
};

/// Where a tensor's first element is: that many bytes into a `cl_mem`, or with no offset, at an address.
struct NativeMemory {
  void* handle = nullptr;
  std::int64_t byte_offset = 0;
};

struct BackwardOptions {
  /// Whether the tensors that ops saved for their gradients are kept for another pass, and not freed as they are used.
  bool keep_saved = false;
};

/// A strided view of shared memory, which is an engine's or borrowed from the caller. Copies are handles to the same
/// elements, and `const` protects the handle, not the elements. A negative axis counts from the end.
class RANVIER_API Tensor {
 public:
  /// An absent tensor, which stands for an optional argument that is left out.
  Tensor() noexcept = default;

  /// New memory, not initialised.
  static Tensor empty(const Dims& shape, DType dtype = DType::f32, Layout layout = Layout::contiguous,
                      const Engine& engine = {});
  static Tensor from_spec(const TensorSpec& spec, const Engine& engine = {});
  /// New memory with one value throughout, rounded to the nearest that the type holds.
  static Tensor full(const Dims& shape, double value, DType dtype = DType::f32, Layout layout = Layout::contiguous,
                     const Engine& engine = {});
  static Tensor zeros(const Dims& shape, DType dtype = DType::f32, Layout layout = Layout::contiguous,
                      const Engine& engine = {}) {
    return full(shape, 0, dtype, layout, engine);
  }
  /// A contiguous copy of `values`, whose number must be that of the shape's elements.
  template <std::ranges::contiguous_range Values>
    requires Element<std::ranges::range_value_t<Values>>
  static Tensor from_values(const Values& values, const Dims& shape, const Engine& engine = {}) {
    return from_memory(std::ranges::data(values), std::ranges::size(values),
                       {dtype_of<std::ranges::range_value_t<Values>>, shape}, engine);
  }
  template <Element T>
  static Tensor from_values(std::initializer_list<T> values, const Dims& shape, const Engine& engine = {}) {
    return from_values(std::span(values.begin(), values.size()), shape, engine);
  }
  /// The caller's memory, without a copy. `data` is the element whose indices are all 0, aligned to its own size.
  /// Strides may be negative or 0.
  static Tensor borrow(void* data, const TensorSpec& spec, BorrowOptions options = {});
  template <Element T>
  static Tensor borrow(T* data, const Dims& shape, const Dims& strides = {}, BorrowOptions options = {}) {
    options.read_only = options.read_only || std::is_const_v<T>;
    return borrow(const_cast<std::remove_const_t<T>*>(data), TensorSpec{dtype_of<T>, shape, strides},
                  std::move(options));
  }

  bool defined() const noexcept { return impl_ != nullptr; }
  const TensorSpec& spec() const noexcept;
  DType dtype() const noexcept { return spec().dtype; }
  const Dims& shape() const noexcept { return spec().shape; }
  const Dims& strides() const noexcept { return spec().strides; }
  int rank() const noexcept { return spec().rank(); }
  std::int64_t size(int axis) const;
  std::int64_t element_count() const noexcept;
  /// Whether the elements lie in this order without gaps. The stride of an axis of size 1 never matters.
  bool has_layout(Layout layout) const noexcept;
  bool read_only() const noexcept;
  Engine engine() const;

  /// The element whose indices are all 0, once the last op that writes this memory has run. T is the element type, or
  /// void for any; it must be const for a read-only tensor. A GPU's tensor has no such pointer.
  template <class T = void>
    requires Element<T> || std::is_void_v<T>
  T* data() const {
    return static_cast<T*>(host_data(dtype_of<T>, !std::is_const_v<T>));
  }
  /// For the caller's own kernels, without waiting. They are to run in the stream that last used the tensor.
  NativeMemory native_memory() const;
  /// All elements in contiguous order, converted to T. This, `item` and printing also read from a GPU.
  template <Element T = float>
    requires(!std::is_same_v<T, bool>)
  std::vector<T> to_vector() const {
    require_elements();  // Before its size is taken.
    std::vector<T> values(static_cast<std::size_t>(element_count()));
    to_memory(values.data(), values.size(), dtype_of<T>);
    return values;
  }
  /// The only element, converted to T.
  template <Element T = float>
  T item() const {
    T value{};
    to_memory(&value, 1, dtype_of<T>);
    return value;
  }

  // Views, which share this tensor's memory.

  /// The same elements in another shape, where one size may be -1 for the rest. Throws if no strides can express it.
  Tensor view(const Dims& shape) const;
  /// Axis i of the result is axis `axes[i]` of this tensor.
  Tensor permute(const Dims& axes) const;
  Tensor transpose(int axis_a = -2, int axis_b = -1) const;
  /// Python's `start:stop:step` along one axis: negative ends count from the back, and both are clamped.
  Tensor slice(int axis, std::optional<std::int64_t> start, std::optional<std::int64_t> stop = {},
               std::int64_t step = 1) const;
  /// One index along an axis, which is dropped.
  Tensor select(int axis, std::int64_t index) const;
  /// With a new axis of size 1, which is `axis` of the result.
  Tensor unsqueeze(int axis) const;
  /// Repeated to `shape` by NumPy's rule.
  Tensor broadcast_to(const Dims& shape) const;
  /// Any view that stays inside the memory. `offset` counts elements from this tensor's first.
  Tensor as_strided(const Dims& shape, const Dims& strides, std::int64_t offset = 0) const;

  // Views where they can be, else copies made on the current stream.

  Tensor reshape(const Dims& shape) const;
  Tensor to(Layout layout) const;
  /// This tensor if it is on that engine, else a copy there with its axes in the same order in memory.
  Tensor to(const Engine& target) const;

  // Gradients. See also autograd.hpp.

  /// Whether it is a leaf, or was computed from one.
  bool requires_grad() const noexcept;
  /// Makes this float tensor a leaf, or no longer one, and returns it. Copies of the handle are that leaf too.
  Tensor set_requires_grad(bool required = true) const;
  /// Adds the gradient of Σ grad_output · this to the `grad()` of each leaf. One element needs no `grad_output`.
  void backward(const Tensor& grad_output = {}, const BackwardOptions& options = {}) const;
  /// A leaf's gradient so far, or an absent tensor.
  Tensor grad() const;
  /// An absent tensor clears it.
  void set_grad(const Tensor& gradient) const;
  /// The same elements, through which no gradient flows.
  Tensor detach() const;

 private:
  friend struct detail::Access;
  explicit Tensor(std::shared_ptr<detail::TensorState> impl) noexcept : impl_(std::move(impl)) {}
  static Tensor from_memory(const void* values, std::size_t count, const TensorSpec& spec, const Engine& engine);
  void to_memory(void* values, std::size_t count, DType dtype) const;
  void require_elements() const;
  void* host_data(DType expected, bool writable) const;

  std::shared_ptr<detail::TensorState> impl_;
};

/// Tensors as an argument: a braced list, a vector, an array or a span. Like a span, it does not keep them alive.
class TensorList : public std::span<const Tensor> {
 public:
  using std::span<const Tensor>::span;
  TensorList(std::span<const Tensor> tensors) noexcept : std::span<const Tensor>(tensors) {}
  TensorList(std::initializer_list<Tensor> tensors) noexcept
      : std::span<const Tensor>(tensors.begin(), tensors.size()) {}
};

/// Such as "f32[2,3]", with the strides too unless it is contiguous.
RANVIER_API std::string to_string(const TensorSpec& spec);
/// The type, the shape and the values, of which a large tensor shows only the edges.
RANVIER_API std::string to_string(const Tensor& tensor);
RANVIER_API std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace ranvier
