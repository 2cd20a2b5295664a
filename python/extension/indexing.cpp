// NumPy's basic indexing, which always gives a view.
#include <limits>
#include <ranvier/ops/movement.hpp>
#include <ranvier/size.hpp>

#include "base/open_size.hpp"
#include "bindings.hpp"

namespace ranvier::python {
namespace {

[[noreturn]] void bad_index(const std::string& message) { throw nb::index_error(message.c_str()); }

/// A start, a stop or a step.
std::optional<std::int64_t> slice_part(nb::handle part) {
  if (part.is_none()) return {};
  if (!PyLong_CheckExact(part.ptr()) && nb::isinstance<Size>(part)) return nb::cast<Size>(part);
  const std::int64_t value = PyNumber_AsSsize_t(part.ptr(), nullptr);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  // Any number that far back means the start, and must not pass for an open size.
  return detail::is_token(value) ? std::numeric_limits<std::int64_t>::min() : value;
}

Tensor subscript(const Tensor& self, nb::handle key) {
  const nb::tuple items = PyTuple_Check(key.ptr()) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  int indexed = 0;
  int ellipses = 0;
  for (const nb::handle item : items) {
    if (item.is(Py_Ellipsis)) {
      ++ellipses;
    } else if (!item.is_none()) {
      ++indexed;
    }
  }
  if (ellipses > 1) bad_index("an index can have only one ellipsis");
  if (indexed > self.rank()) {
    bad_index(std::to_string(indexed) + " indices were given, but the shape is " + to_string(self.shape()));
  }

  Tensor view = self;
  int axis = 0;
  for (const nb::handle item : items) {
    if (item.is(Py_Ellipsis)) {
      axis += self.rank() - indexed;
    } else if (item.is_none()) {
      view = view.unsqueeze(axis++);
    } else if (PySlice_Check(item.ptr())) {
      const auto* slice = reinterpret_cast<const PySliceObject*>(item.ptr());
      view = view.slice(axis++, slice_part(slice->start), slice_part(slice->stop), slice_part(slice->step).value_or(1));
    } else {
      const std::int64_t index = to_size(item, "an index that is not a slice, None or an ellipsis");
      const std::int64_t size = view.size(axis);
      if (!detail::is_token(index) && !detail::is_token(size) && (index < -size || index >= size)) {
        bad_index("index " + std::to_string(index) + " is out of range for an axis of size " + std::to_string(size));
      }
      view = view.select(axis, index);
    }
  }
  return view;
}

void assign(const Tensor& self, nb::handle key, nb::handle value) {
  const Tensor target = subscript(self, key);
  const Tensor source = is_number(value) || is_sequence(value) ? from_numbers(value, target.dtype(), target.engine())
                                                               : to_operand(value, "assignment", "the value");
  const WithoutGil released;
  try {
    copy_into(target, source);
  } catch (const Error& error) {
    // The two may overlap, as in x[1:] = x[:-1]. Nothing has been written, and any other fault is met again.
    if (error.code() != ErrorCode::invalid_argument) throw;
    copy_into(target, copy(source));
  }
}

std::int64_t length(const Tensor& self) {
  if (self.rank() == 0) throw nb::type_error("a tensor without axes has no length");
  if (detail::is_token(self.size(0))) throw nb::type_error("the tensor's length is open, so use shape[0]");
  return self.size(0);
}

}  // namespace

void bind_indexing(nb::class_<Tensor>& tensor) {
  tensor.def("__getitem__", subscript, nb::arg("key").none())
      .def("__setitem__", assign, nb::arg("key").none(), nb::arg("value"))
      .def("__len__", length)
      .def("__iter__", [](nb::pointer_and_handle<Tensor> self) {
        length(*self.p);
        return checked(PySeqIter_New(self.h.ptr()));
      });
}

}  // namespace ranvier::python
