#include <iostream>

#include "bindings.hpp"
#include "command.hpp"

NB_MODULE(_core, module) {
  using namespace ranvier::python;
  // What a stream still holds when the interpreter exits is left to the system, on purpose.
  nb::set_leak_warnings(false);
  translate_errors();

  // So that the classes show under their public names.
  const nb::object own_name = module.attr("__name__");
  module.attr("__name__") = "ranvier";
  bind_engine(module);
  bind_stream(module);
  bind_size(module);
  bind_tensor(module);
  bind_autograd(module);
  bind_ops(module);
  bind_primitive(module);
  bind_program(module);
  bind_graph(module);
  bind_files(module);
  module.attr("__name__") = "ranvier.nn";
  bind_layers(module);
  bind_training(module);
  bind_distributed(module);
  module.attr("__name__") = own_name;

  module.attr("version") = ranvier::version();
  module.def("run_command", [](const nb::list& encoded) {
    std::vector<std::string> arguments;
    for (const nb::handle argument : encoded) arguments.emplace_back(nb::cast<nb::bytes>(argument).c_str());
    const WithoutGil released;
    const int status = ranvier::tools::run_command(arguments, std::cout, std::cerr);
    std::cout.flush();
    return status;
  });
}
