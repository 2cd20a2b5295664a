// The optimiser, the schedules, the loader and the checkpoints of ranvier.nn. The Python functions that are kept here
// refer only weakly to the user's, since the collector could not see a cycle that went through the library.
#include <ranvier/nn/checkpoint.hpp>
#include <ranvier/nn/loader.hpp>
#include <ranvier/nn/optimizer.hpp>

#include "bindings.hpp"
#include "keywords.hpp"

namespace ranvier::python {
namespace {

nb::dict from_named_tensors(const nn::NamedTensors& tensors) {
  nb::dict dictionary;
  for (const auto& [name, tensor] : tensors) dictionary[from_text(name)] = tensor_or_none(tensor);
  return dictionary;
}

nn::Schedule to_schedule(const Keywords& given, const char* name) {
  const nb::object function = given.get(name);
  if (PyCallable_Check(function.ptr()) == 0) wrong_type(given.what(name), "callable", function);
  return [shared = share(function)](const Tensor& t) {
    Tensor factor;
    call_or_throw("schedule",
                  [&] { factor = to_present(nb::handle(shared.get())(tensor_or_none(t)), "schedule", "its result"); });
    return factor;
  };
}

nn::Schedule make_schedule(std::string_view kind, const Keywords& given) {
  if (kind == "step_schedule") return nn::step_schedule(given.integer("period"), given.real("factor"));
  if (kind == "cosine_schedule") return nn::cosine_schedule(given.integer("steps"), given.real("last"));
  if (kind == "warmup_schedule") return nn::warmup_schedule(given.integer("steps"), given.real("first"));
  if (kind == "product_schedule") return nn::product_schedule(to_schedule(given, "a"), to_schedule(given, "b"));
  return nn::sequential_schedule(to_schedule(given, "before"), given.integer("steps"), to_schedule(given, "after"));
}

/// With None for t, it only checks the arguments.
nb::object evaluate_schedule(std::string_view kind, const nb::dict& keywords, nb::handle t) {
  const nn::Schedule schedule = make_schedule(kind, Keywords(kind, keywords));
  const Tensor steps = to_operand(t, kind, "t");
  return steps.defined() ? nb::cast(without_gil([&] { return schedule(steps); })) : nb::none();
}

nn::Optimizer make_optimizer(const nb::list& group_keywords, const nb::dict& keywords) {
  std::vector<nn::ParameterGroup> groups;
  for (const nb::handle item : group_keywords) {
    const Keywords group("Optimizer", nb::cast<nb::dict>(item));
    groups.push_back(
        {to_tensor_list(group.get("parameters"), "Optimizer", "a parameter"), group.op("rule"), group.real("rate")});
  }
  const Keywords given("Optimizer", keywords);
  nn::OptimizerOptions options{.norm_order = given.real("norm_order"),
                               .skip_non_finite = given.flag("skip_non_finite"),
                               .stochastic_rounding = given.flag("stochastic_rounding")};
  if (given.has("schedule")) options.schedule = to_schedule(given, "schedule");
  if (given.has("max_norm")) options.max_norm = given.real("max_norm");
  return without_gil([&] { return nn::Optimizer(groups, options); });
}

void bind_optimizer(nb::module_& module) {
  const nb::call_guard<WithoutGil> released;
  nb::class_<nn::Optimizer>(module, "Optimizer")
      .def("__init__", [](nn::Optimizer* self, const nb::list& groups,
                          const nb::dict& keywords) { new (self) nn::Optimizer(make_optimizer(groups, keywords)); })
      .def("step", [](nn::Optimizer& self) { return tensor_or_none(without_gil([&] { return self.step(); })); })
      .def("clear_gradients", &nn::Optimizer::clear_gradients, released)
      .def("group_count", &nn::Optimizer::group_count)
      .def("rate", &nn::Optimizer::rate, released)
      .def("set_rate", &nn::Optimizer::set_rate, released)
      .def("scheduled_rate", &nn::Optimizer::scheduled_rate, released)
      .def("steps", &nn::Optimizer::steps)
      .def("skipped_steps", &nn::Optimizer::skipped_steps)
      .def("state", [](const nn::Optimizer& self) { return from_named_tensors(self.state()); });
  module.def("evaluate_schedule", evaluate_schedule, nb::arg(), nb::arg(), nb::arg().none());
}

/// A loader that Python owns. Its end waits for its thread, which may need the GIL.
struct OwnedLoader {
  std::unique_ptr<nn::Loader> loader;

  explicit OwnedLoader(nn::Loader made) : loader(std::make_unique<nn::Loader>(std::move(made))) {}
  OwnedLoader(const OwnedLoader&) = delete;
  OwnedLoader& operator=(const OwnedLoader&) = delete;
  ~OwnedLoader() {
    without_gil([&] { loader.reset(); });
  }
};

/// A function that returns None has failed, and has kept the reason where the collector sees it.
nn::Loader::Source to_source(nb::handle function) {
  return [shared = share(function)](std::span<const std::int64_t> examples, std::int64_t epoch) {
    const Tensor indices = Tensor::from_values(examples, std::ssize(examples));
    std::vector<Tensor> batch;
    call_or_throw("Loader", [&] {
      const nb::object result = nb::handle(shared.get())(to_numpy(indices), epoch);
      if (result.is_none()) throw Error(ErrorCode::cancelled, "Loader: the source failed");
      batch = to_tensor_list(result, "Loader", "a result of the source");
    });
    return batch;
  };
}

nn::Loader make_loader(const nb::dict& keywords) {
  const Keywords given("Loader", keywords);
  const nn::LoaderOptions options{.batch_size = given.integer("batch_size"),
                                  .shuffle = given.flag("shuffle"),
                                  .seed = given.integer("seed"),
                                  .drop_last = given.flag("drop_last"),
                                  .rank = given.small("rank"),
                                  .rank_count = given.small("rank_count"),
                                  .prefetch = given.small("prefetch")};
  if (is_sequence(given.get("source"))) {
    const std::vector<Tensor> tensors = to_tensor_list(given.get("source"), "Loader", "an item of the source");
    return without_gil([&] { return nn::Loader(tensors, options); });
  }
  const std::int64_t count = given.integer("example_count");
  const nn::Loader::Source source = to_source(given.get("source"));
  return without_gil([&] { return nn::Loader(count, source, options); });
}

void bind_loader(nb::module_& module) {
  const nb::call_guard<WithoutGil> released;
  nb::class_<OwnedLoader>(module, "Loader")
      .def("__init__",
           [](OwnedLoader* self, const nb::dict& keywords) { new (self) OwnedLoader(make_loader(keywords)); })
      .def("next", [](OwnedLoader& self) { return tensors_or_nones(without_gil([&] { return self.loader->next(); })); })
      .def(
          "epoch", [](const OwnedLoader& self) { return self.loader->epoch(); }, released)
      .def("batches_per_epoch", [](const OwnedLoader& self) { return self.loader->batches_per_epoch(); })
      .def(
          "stop", [](OwnedLoader& self) { self.loader->stop(); }, released)
      .def("state", [](const OwnedLoader& self) { return from_named_tensors(self.loader->state()); });
}

nn::NamedTensors named_tensors(const Keywords& given, const char* name) {
  return to_named_tensors(nb::cast<nb::dict>(given.get(name)), given.what(name));
}

nn::Checkpoint to_checkpoint(std::string_view function, const nb::dict& keywords) {
  const Keywords given(function, keywords);
  return {named_tensors(given, "model"), named_tensors(given, "optimizer"), named_tensors(given, "loader"),
          named_tensors(given, "extra"), given.optional_tensor("generator")};
}

void save_checkpoint(const nb::bytes& path, const nb::dict& parts, const nb::dict& metadata) {
  const std::filesystem::path file = to_path(path);
  const nn::Checkpoint checkpoint = to_checkpoint("save_checkpoint", parts);
  const std::map<std::string, std::string> texts = to_texts(metadata, "save_checkpoint", "the metadata");
  without_gil([&] { nn::save_checkpoint(file, checkpoint, texts); });
}

nb::dict load_checkpoint(const nb::bytes& path, const nb::dict& parts) {
  const std::filesystem::path file = to_path(path);
  const nn::Checkpoint checkpoint = to_checkpoint("load_checkpoint", parts);
  return from_texts(without_gil([&] { return nn::load_checkpoint(file, checkpoint); }));
}

void save_weights(const nb::bytes& path, const nb::dict& model) {
  const std::filesystem::path file = to_path(path);
  const nn::NamedTensors tensors = to_named_tensors(model, "save_weights");
  without_gil([&] { nn::save_weights(file, tensors); });
}

/// The source is a path or a dictionary.
void load_weights(const nb::dict& keywords) {
  const Keywords given("load_weights", keywords);
  const nn::NamedTensors model = named_tensors(given, "model");
  const nn::WeightLoadOptions options{given.flag("allow_missing"), given.flag("allow_unused")};
  if (nb::isinstance<nb::bytes>(given.get("source"))) {
    const std::filesystem::path file = to_path(nb::cast<nb::bytes>(given.get("source")));
    without_gil([&] { nn::load_weights(file, model, options); });
  } else {
    const nn::NamedTensors source = named_tensors(given, "source");
    without_gil([&] { nn::load_weights(source, model, options); });
  }
}

}  // namespace

void bind_training(nb::module_& module) {
  bind_optimizer(module);
  bind_loader(module);
  module.def("save_checkpoint", save_checkpoint);
  module.def("load_checkpoint", load_checkpoint);
  module.def("save_weights", save_weights);
  module.def("load_weights", load_weights);
}

}  // namespace ranvier::python
