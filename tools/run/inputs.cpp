#include "run/inputs.hpp"

#include <algorithm>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/random.hpp>
#include <ranvier/tensor_files.hpp>
#include <set>

#include "base/element.hpp"
#include "base/format.hpp"
#include "base/shape.hpp"
#include "base/text.hpp"
#include "bench/text.hpp"
#include "run/npz.hpp"

namespace ranvier::tools {
namespace {

namespace fs = std::filesystem;
using detail::Index;
using detail::plain_text;
using detail::require;

enum class FileKind { npy, npz, safetensors, image };

FileKind kind_of(const fs::path& path) {
  std::string start;
  detail::read_file(path, [&](detail::InputFile& file) {
    start.resize(std::min<std::uint64_t>(file.size(), 2));
    file.read(start.data(), start.size());
  });
  // A damaged file is best explained by the reader that its name suggests.
  const std::string extension = lower_case(path.extension().string());
  if (extension == ".safetensors") return FileKind::safetensors;
  if (start == "\x93N") return FileKind::npy;
  if (start == "PK" || extension == ".npz") return FileKind::npz;
  return extension == ".npy" ? FileKind::npy : FileKind::image;
}

std::vector<NamedTensor> read_archive(const fs::path& path, FileKind kind) {
  std::vector<NamedTensor> members;
  if (kind == FileKind::npz) {
    detail::read_file(path, [&](detail::InputFile& file) { members = read_npz(file); });
  } else {
    for (const auto& [name, tensor] : safetensors::load(path).tensors) members.push_back({name, tensor});
  }
  require(!members.empty(), "{} has no arrays", plain_text(path.string()));
  return members;
}

std::string quoted_list(const std::set<std::string>& names) {
  std::string list;
  for (const std::string& name : names) list += detail::formatted("{}'{}'", list.empty() ? "" : ", ", plain_text(name));
  return list.empty() ? "none" : list;
}

std::string size_name(const Port& port, int axis) {
  const auto place = static_cast<std::size_t>(axis);
  return port.shape[axis] == open_dim && place < port.size_names.size() ? port.size_names[place] : "";
}

/// One sample; RGB and 224 by 224 for what could be an image; else a short sequence.
Index guessed_size(const Dims& shape, int axis) {
  if (axis == 0) return 1;
  if (shape.size() != 4) return 16;
  if (is_channel_count(shape[1]) || is_channel_count(shape[3])) return 224;
  return shape[1] != open_dim ? 16 : axis == 1 ? 3 : 224;
}

/// Integers are 0 or 1, which serve as an index, a mask and a flag alike.
Tensor random_tensor(const Tensor& generator, DType dtype, const Dims& shape) {
  const Tensor state = advance_random_state(generator);
  if (detail::is_floating(dtype)) return cast(uniform(state, {.shape = shape}), dtype);
  return cast(less(uniform(state, {.shape = shape}), Tensor::full({}, 0.5)), dtype);
}

class Gatherer {
 public:
  Gatherer(const std::vector<Port>& ports, const InputRequest& request)
      : ports_(ports), request_(request), sizes_(request.sizes) {
    inputs_.tensors.resize(ports.size());
    inputs_.origins.resize(ports.size());
    check_names();
  }

  ModelInputs gather() {
    // What has a name comes first, so that the rest can take the places that are left.
    std::vector<Source> nameless;
    for (const std::string& argument : request_.files) read(argument, nameless);
    for (const Source& source : nameless) {
      const auto free = std::ranges::find(inputs_.tensors, false, &Tensor::defined);
      require(free != inputs_.tensors.end(), "{} is one input too many: the model has {}", source.origin,
              input_names());
      give(static_cast<std::size_t>(free - inputs_.tensors.begin()), source);
    }
    require(has_image_ || (request_.scaling.mean.empty() && request_.scaling.deviation.empty()),
            "--mean and --std are for an image, and none was given");
    const Tensor generator = random_state(request_.seed);
    for (std::size_t i = 0; i < ports_.size(); ++i) {
      if (!inputs_.tensors[i].defined())
        give(i, {"random", random_tensor(generator, ports_[i].dtype, full_shape(ports_[i]))});
    }
    return std::move(inputs_);
  }

 private:
  /// A tensor, or an image, which can be read only when its port is known.
  struct Source {
    std::string origin;
    Tensor tensor{};
    fs::path image{};
  };

  std::string input_names() const {
    std::set<std::string> names;
    for (const Port& port : ports_) names.insert(port.name);
    return quoted_list(names);
  }

  std::optional<std::size_t> place_of(std::string_view name) const {
    const auto found = std::ranges::find(ports_, name, &Port::name);
    return found == ports_.end() ? std::nullopt : std::optional(static_cast<std::size_t>(found - ports_.begin()));
  }

  void check_names() const {
    std::set<std::string> names;
    for (const Port& port : ports_) {
      for (int axis = 0; axis < port.shape.size(); ++axis) names.insert(size_name(port, axis));
    }
    names.erase("");
    for (const auto& [name, size] : request_.sizes) {
      require(names.contains(name), "--size: the model has no open size '{}'; it names {}", name, quoted_list(names));
    }
    for (const auto& [name, shape] : request_.shapes) {
      require(place_of(name).has_value(), "--shape: the model has no input '{}'; it has {}", name, input_names());
    }
  }

  void read(std::string_view argument, std::vector<Source>& nameless) {
    std::optional<std::size_t> place;
    fs::path path = argument;
    for (std::size_t sign = 0; !place && (sign = argument.find('=', sign + 1)) != std::string_view::npos;) {
      place = place_of(argument.substr(0, sign));
      if (place) path = argument.substr(sign + 1);
    }
    std::error_code ignored;
    require(place || argument.find('=') == std::string_view::npos || fs::exists(path, ignored),
            "{} is not a file, and names no input of the model, which has {}", argument, input_names());
    inputs_.files_read.push_back(path);

    const auto add = [&](Source source) { place ? give(*place, source) : nameless.push_back(std::move(source)); };
    const std::string origin = plain_text(path.string());
    const FileKind kind = kind_of(path);
    if (kind == FileKind::npy) return add({origin, npy::load(path)});
    if (kind == FileKind::image) return add({.origin = origin, .image = path});
    const std::vector<NamedTensor> members = read_archive(path, kind);
    require(!place || members.size() == 1, "{} has {} arrays, so cannot be one input", origin, members.size());
    for (std::size_t i = 0; i < members.size(); ++i) {
      const std::string& name = members[i].name;
      const std::optional<std::size_t> own = place ? place : place_of(name);
      // NumPy makes up such names for the arrays that it is given without one.
      require(own || name == detail::formatted("arr_{}", i), "{} has an array '{}', but the model's inputs are {}",
              origin, plain_text(name), input_names());
      own ? give(*own, {origin, members[i].tensor}) : add({origin, members[i].tensor});
    }
  }

  void give(std::size_t place, const Source& source) {
    const Port& port = ports_[place];
    require(!inputs_.tensors[place].defined(), "input '{}' is given twice, by {} and by {}", plain_text(port.name),
            inputs_.origins[place], source.origin);
    Tensor tensor = source.tensor;
    if (!tensor.defined()) {
      const Dims shape = given_shape(port).value_or(Dims::filled(4, open_dim));
      detail::read_file(source.image, [&](detail::InputFile& file) {
        tensor = read_image(file, port.dtype, shape, request_.scaling);
      });
      has_image_ = true;
    }
    const TensorSpec found{tensor.dtype(), tensor.shape()};
    require(found.dtype == port.dtype && (port.any_rank || detail::may_equal(port.shape, found.shape)),
            "the model takes {}, but {} is {}", port, source.origin, found);
    const auto asked = request_.shapes.find(port.name);
    require(asked == request_.shapes.end() || asked->second == found.shape, "{} is {}, which is not its --shape",
            source.origin, found);
    for (int axis = 0; axis < port.shape.size(); ++axis) {
      const std::string name = size_name(port, axis);
      if (name.empty()) continue;
      sizes_.emplace(name, found.shape[axis]);
      require(!request_.sizes.contains(name) || asked != request_.shapes.end() || sizes_[name] == found.shape[axis],
              "{} is {}, but --size makes '{}' {}", source.origin, found, plain_text(name), sizes_[name]);
    }
    inputs_.tensors[place] = tensor;
    inputs_.origins[place] = source.origin;
  }

  /// As far as the model and the request give it. Nothing, if even the rank is open.
  std::optional<Dims> given_shape(const Port& port) const {
    if (const auto asked = request_.shapes.find(port.name); asked != request_.shapes.end()) {
      require(port.any_rank || detail::may_equal(port.shape, asked->second), "the model takes {}, but --shape gives {}",
              port, asked->second);
      return asked->second;
    }
    if (port.any_rank) return {};
    Dims shape = port.shape;
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (const auto size = request_.sizes.find(size_name(port, axis)); size != request_.sizes.end())
        shape[axis] = size->second;
    }
    return shape;
  }

  /// The other open sizes are those of their name in the inputs so far, or else guesses.
  Dims full_shape(const Port& port) {
    const std::optional<Dims> given = given_shape(port);
    if (!given) {
      detail::fail(ErrorCode::invalid_argument,
                   "the model does not say how many axes input '{}' has, so give it a file or a --shape",
                   plain_text(port.name));
    }
    Dims shape = *given;
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != open_dim) continue;
      const auto size = sizes_.find(size_name(port, axis));
      shape[axis] = size != sizes_.end() ? size->second : guessed_size(*given, axis);
      inputs_.has_guessed_sizes |= size == sizes_.end();
    }
    return shape;
  }

  const std::vector<Port>& ports_;
  const InputRequest& request_;
  std::map<std::string, Index> sizes_;
  ModelInputs inputs_;
  bool has_image_ = false;
};

}  // namespace

ModelInputs gather_inputs(const std::vector<Port>& ports, const InputRequest& request) {
  return Gatherer(ports, request).gather();
}

}  // namespace ranvier::tools
