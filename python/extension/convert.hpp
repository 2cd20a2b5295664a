// Python's values as the library's, and back. A value of the wrong type throws an error that names it by `what`.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <filesystem>
#include <map>
#include <ranvier/error.hpp>
#include <ranvier/primitive.hpp>

#include "interpreter.hpp"

namespace ranvier::python {

[[noreturn]] void wrong_type(std::string_view what, std::string_view expected, nb::handle found);
/// Takes over the result of a function of Python's C interface, or throws its error.
nb::object checked(PyObject* result);

/// A list or a tuple.
inline bool is_sequence(nb::handle value) { return PyTuple_Check(value.ptr()) || PyList_Check(value.ptr()); }
inline void* to_pointer(std::uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}
/// Anything with `__index__` but a bool.
std::int64_t to_integer(nb::handle value, std::string_view what);
/// An integer, or a sequence of them.
Dims to_dims(nb::handle value, std::string_view what);
nb::tuple to_tuple(std::span<const std::int64_t> values);
/// The same for sizes, which may be open.
Dims to_shape(nb::handle value);
nb::tuple from_shape(const Dims& shape);
nb::list from_specs(const std::vector<TensorSpec>& specs);
Layout to_layout(std::string_view name);
/// Text from a file, where a byte that is not UTF-8 becomes such as `\xff`.
nb::object from_text(std::string_view text);
nb::dict from_texts(const std::map<std::string, std::string>& texts);
std::map<std::string, std::string> to_texts(const nb::dict& texts, std::string_view function, std::string_view what);
/// Of what `os.fsencode` gives.
std::filesystem::path to_path(const nb::bytes& encoded);

/// A view of a Tensor, a NumPy array or a DLPack tensor; absent if `value` is none of those. It belongs to `engine`,
/// or to the current one, if that can reach its memory.
Tensor try_tensor(nb::handle value, const std::optional<Engine>& engine = {});
/// The same for an operand of an op, where None is an absent tensor and anything else an error.
Tensor to_operand(nb::handle value, std::string_view op, std::string_view operand);
/// The same, where None is an error too.
Tensor to_present(nb::handle value, std::string_view op, std::string_view operand);
/// Of one such tensor, or a sequence of them.
std::vector<Tensor> to_tensor_list(nb::handle values, std::string_view op, std::string_view operand);
std::vector<std::pair<std::string, Tensor>> to_named_tensors(const nb::dict& tensors, std::string_view what);
/// The tensor itself if the engine can use it, and otherwise a copy there, made without the GIL.
Tensor moved_to(const Tensor& tensor, const Engine& engine);
/// The same for the host, where its elements are asked for.
Tensor readable(const Tensor& tensor);
/// The engine if it is a CPU's.
std::optional<Engine> host_among(const std::optional<Engine>& engine);
nb::object tensor_or_none(const Tensor& tensor);
nb::tuple tensors_or_nones(TensorList tensors);

// size.cpp

/// An integer or a `ranvier.Size`.
std::int64_t to_size(nb::handle value, std::string_view what);
nb::object from_size(std::int64_t size);
/// Whether it is a `ranvier.Size`, or a sequence that has one.
bool has_open_size(nb::handle value);
/// The traced i64 tensor that such a value stands for.
Tensor from_open_sizes(nb::handle value);
/// With -1 for each open size.
TensorSpec to_spec(const Tensor& tensor);
/// Throws if the tensor is traced.
void require_real(const Tensor& tensor, std::string_view what);

// numpy.cpp

/// One of the library's names, such as "bf16", or whatever `numpy.dtype` accepts.
DType to_dtype(nb::handle value);
nb::object numpy_dtype(DType dtype);
bool is_numpy_array(nb::handle value);
/// A Python or NumPy real number.
bool is_number(nb::handle value);
/// A view, which is a CPU engine's even if `engine` is not.
Tensor from_numpy(nb::handle array, const std::optional<Engine>& engine);
/// A new tensor on the engine, from numbers or nested lists. Without a dtype, Python's floats become f32.
Tensor from_numbers(nb::handle values, DType dtype, const std::optional<Engine>& engine = {});
/// A view, once the tensor's last writer has run.
nb::object to_numpy(const Tensor& tensor);

// dlpack.cpp

Tensor from_dlpack(nb::handle producer, const std::optional<Engine>& engine);
void bind_dlpack(nb::class_<Tensor>& tensor);

}  // namespace ranvier::python
