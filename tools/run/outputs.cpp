#include "run/outputs.hpp"

#include <ranvier/ops/elementwise.hpp>
#include <ranvier/tensor_files.hpp>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "bench/text.hpp"
#include "run/npz.hpp"

namespace ranvier::tools {
namespace {

using detail::formatted;

std::string extension_of(const std::filesystem::path& file) { return lower_case(file.extension().string()); }

/// Distinct names that the format can hold. One that needs no change keeps it, whichever output comes first.
std::vector<std::string> stored_names(const std::vector<Port>& ports, std::string (*make_safe)(std::string_view)) {
  std::set<std::string> taken{"__metadata__"};
  std::vector<std::string> names(ports.size());
  for (const bool unchanged : {true, false}) {
    for (std::size_t i = 0; i < ports.size(); ++i) {
      const std::string safe = make_safe(ports[i].name);
      if ((safe == ports[i].name) != unchanged) continue;
      names[i] = safe;
      for (int repeat = 2; !taken.insert(names[i]).second; ++repeat) names[i] = formatted("{}_{}", safe, repeat);
    }
  }
  return names;
}

}  // namespace

void require_output_format(const std::filesystem::path& file) {
  const std::string extension = extension_of(file);
  detail::require(extension == ".npz" || extension == ".safetensors" || extension == ".npy",
                  "the file must end in .npz, .safetensors or .npy");
}

void require_room_for_outputs(const std::filesystem::path& file, std::size_t count) {
  detail::require(count == 1 || extension_of(file) != ".npy",
                  "the model has {} outputs, and a .npy file holds one; use .npz or .safetensors", count);
  detail::require_replaceable(file);
}

std::vector<std::string> write_outputs(const std::filesystem::path& file, const std::vector<Port>& ports,
                                       const std::vector<Tensor>& tensors) {
  const std::string extension = extension_of(file);
  const bool for_numpy = extension != ".safetensors";
  const std::vector<std::string> names = stored_names(ports, for_numpy ? member_name : detail::plain_text);
  std::vector<NamedTensor> members;
  std::vector<std::string> remarks(ports.size());
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const bool widened = for_numpy && tensors[i].dtype() == DType::bf16;
    const bool renamed = extension != ".npy" && names[i] != ports[i].name;
    members.push_back({names[i], widened ? cast(tensors[i], DType::f32) : tensors[i]});
    if (widened || renamed)
      remarks[i] = formatted("saved{}{}", renamed ? " as " + names[i] : "", widened ? " in f32" : "");
  }
  if (extension == ".npy") {
    npy::save(file, members.at(0).tensor);
  } else if (extension == ".npz") {
    detail::replace_file(file, [&](detail::ByteSink sink) { write_npz(sink, members); });
  } else {
    safetensors::Contents contents;
    for (const auto& [name, tensor] : members) contents.tensors[name] = tensor;
    safetensors::save(file, contents);
  }
  return remarks;
}

}  // namespace ranvier::tools
