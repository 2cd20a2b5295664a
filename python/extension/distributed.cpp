// Data parallelism. The library that links MPI is loaded only when it is asked for, so the package needs no MPI.
#include <dlfcn.h>

#include <ranvier/nn/distributed.hpp>

#include "base/format.hpp"
#include "bindings.hpp"
#include "core/access.hpp"

namespace ranvier::python {
namespace {

using namespace nb::literals;

nb::dict to_dict(const nb::object& mapping) {
  return nb::cast<nb::dict>(nb::handle(reinterpret_cast<PyObject*>(&PyDict_Type))(mapping));
}

/// The one beside this module, or else the system's.
nn::Communicator load_mpi_world() {
  std::filesystem::path file =
      detail::formatted("libranvier_mpi.so.{}.{}", RANVIER_VERSION_MAJOR, RANVIER_VERSION_MINOR);
  if (Dl_info own{}; dladdr(reinterpret_cast<void*>(&load_mpi_world), &own) != 0) {
    const std::filesystem::path beside = std::filesystem::path(own.dli_fname).replace_filename(file);
    if (exists(beside)) file = beside;
  }
  void* const library = dlopen(file.c_str(), RTLD_NOW | RTLD_GLOBAL);  // The plugins of an MPI may need its symbols.
  void* const entry = library ? dlsym(library, "ranvier_mpi_transport") : nullptr;
  if (!entry) {
    detail::fail(ErrorCode::unsupported, "mpi_world: {}; install MPI, and then build Ranvier from its source",
                 static_cast<const char*>(dlerror()));
  }
  return detail::Access::make<nn::Communicator>(reinterpret_cast<decltype(&detail::ranvier_mpi_transport)>(entry)());
}

}  // namespace

void bind_distributed(nb::module_& module) {
  const nb::call_guard<WithoutGil> released;
  nb::class_<nn::Communicator>(module, "Communicator",
                               "The ranks of a job, which all make the same calls in the same order.")
      .def(nb::init<>(), "This process alone.")
      .def_prop_ro("rank", &nn::Communicator::rank, "From 0 to rank_count - 1.")
      .def_prop_ro("rank_count", &nn::Communicator::rank_count, "How many ranks there are.")
      .def(
          "broadcast",
          [](const nn::Communicator& self, const nb::object& tensors, int root) {
            const nn::NamedTensors named = to_named_tensors(to_dict(tensors), "broadcast");
            without_gil([&] { self.broadcast(named, root); });
          },
          "tensors"_a, "root"_a = 0, "Overwrites the tensors of a dictionary with those of the rank `root`.")
      .def(
          "average",
          [](const nn::Communicator& self, nb::handle tensor) {
            const Tensor own = to_present(tensor, "average", "tensor");
            return without_gil([&] { return self.average(own); });
          },
          "tensor"_a, "The mean of a float tensor over the ranks, with the same bits on each.")
      .def("barrier", &nn::Communicator::barrier, released, "Returns when every rank has called it.");

  module.def("mpi_world", load_mpi_world, released, "The processes that mpirun started, or without it this one alone.");

  nb::class_<nn::DataParallel>(module, "DataParallel", "Keeps the ranks' copies of a model alike.")
      .def(
          "__init__",
          [](nn::DataParallel* self, const nn::Communicator& ranks, const nb::object& state, std::size_t bucket_bytes) {
            const nn::NamedTensors named = to_named_tensors(to_dict(state), "DataParallel");
            without_gil([&] { new (self) nn::DataParallel(ranks, named, {bucket_bytes}); });
          },
          "ranks"_a, "state"_a, nb::kw_only(), "bucket_bytes"_a = nn::DataParallelOptions().bucket_bytes,
          "Overwrites `state`, such as a module's, with that of rank 0.")
      .def(
          "backward",
          [](const nn::DataParallel& self, const Tensor& loss, nb::handle grad_output, bool keep_saved) {
            const Tensor gradient = to_operand(grad_output, "backward", "grad_output");
            without_gil([&] { self.backward(loss, gradient, {keep_saved}); });
          },
          "loss"_a, "grad_output"_a = nb::none(), nb::kw_only(), "keep_saved"_a = false,
          "loss.backward(), after which the grad of each leaf in the state is its mean over the ranks.");
}

}  // namespace ranvier::python
