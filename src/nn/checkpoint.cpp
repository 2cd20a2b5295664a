// The format is described in docs/checkpoints.md.
#include <algorithm>
#include <charconv>
#include <cstring>
#include <ranvier/nn/checkpoint.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/movement.hpp>
#include <ranvier/stream.hpp>
#include <ranvier/tensor_files.hpp>
#include <set>

#include "base/element.hpp"
#include "base/format.hpp"
#include "base/overlap.hpp"
#include "base/text.hpp"
#include "core/placement.hpp"
#include "core/recorder.hpp"
#include "io/crc32.hpp"
#include "io/file.hpp"

namespace ranvier::nn {
namespace {

using detail::fail;
using detail::plain_text;
using detail::require;
using TensorTable = std::map<std::string, Tensor>;
using TextTable = std::map<std::string, std::string>;

constexpr int checkpoint_version = 1;
/// Every name that is not the model's starts with this.
constexpr std::string_view own_prefix = "ranvier/";
constexpr std::string_view checksum_prefix = "ranvier/crc32/";
constexpr std::string_view text_prefix = "ranvier/text/";
constexpr const char* version_key = "ranvier/version";
constexpr const char* text_checksum_key = "ranvier/text_crc32";

/// Where a name in the file belongs: "" for the model, or such as "ranvier/loader/".
std::string_view part_of(std::string_view name) {
  if (!name.starts_with(own_prefix)) return "";
  return name.substr(0, std::min(name.find('/', own_prefix.size()), name.size() - 1) + 1);
}

/// Under their names in the file.
TensorTable tensors_by_name(const Checkpoint& checkpoint) {
  require(!detail::current_recorder(), "a trace cannot save or load");
  TensorTable all;
  const auto add = [&](const std::string& prefix, const NamedTensors& tensors) {
    for (const auto& [name, tensor] : tensors) {
      require(!prefix.empty() || !name.starts_with(own_prefix), "a weight cannot be called '{}'", plain_text(name));
      require(tensor.defined(), "tensor '{}' is absent", plain_text(prefix + name));
      require(all.emplace(prefix + name, tensor.detach()).second, "two tensors are called '{}'",
              plain_text(prefix + name));
    }
  };
  add("", checkpoint.model);
  add("ranvier/optimizer/", checkpoint.optimizer);
  add("ranvier/loader/", checkpoint.loader);
  add("ranvier/extra/", checkpoint.extra);
  if (checkpoint.generator.defined()) add("ranvier/", {{"generator", checkpoint.generator}});
  return all;
}

std::string checksum_of(const Tensor& tensor) {
  std::uint32_t crc = 0;
  detail::write_elements([&](const void* bytes, std::uint64_t count) { crc = detail::crc32_of(bytes, count, crc); },
                         tensor);
  return detail::formatted("{:08x}", crc);
}

std::string checksum_of(const TextTable& text) {
  std::uint32_t crc = 0;
  for (const auto& [key, value] : text) {
    crc = detail::crc32_of(value.c_str(), value.size() + 1, detail::crc32_of(key.c_str(), key.size() + 1, crc));
  }
  return detail::formatted("{:08x}", crc);
}

/// The entries whose keys start with `prefix`, without it.
TextTable entries_under(std::string_view prefix, const TextTable& metadata) {
  TextTable found;
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(prefix)) found.emplace(key.substr(prefix.size()), value);
  }
  return found;
}

/// Of a file that Ranvier wrote.
void check_integrity(safetensors::Contents& contents) {
  const std::string& text = contents.metadata[version_key];
  int version = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), version).ptr != text.data() + text.size() ||
      version < 1) {
    fail(ErrorCode::invalid_data, "it is damaged: its format version is '{}'", plain_text(text));
  }
  if (version > checkpoint_version) {
    fail(ErrorCode::unsupported, "its format is version {}, but this Ranvier reads up to {}; it needs a newer one",
         version, checkpoint_version);
  }
  TextTable checksums = entries_under(checksum_prefix, contents.metadata);
  for (const auto& [name, checksum] : checksums) {
    if (!contents.tensors.contains(name)) fail(ErrorCode::invalid_data, "it has lost tensor '{}'", plain_text(name));
  }
  for (const auto& [name, tensor] : contents.tensors) {
    if (checksum_of(tensor) == checksums[name]) continue;
    fail(ErrorCode::invalid_data, "tensor '{}' is damaged: its checksum is {}, but was saved as '{}'", plain_text(name),
         checksum_of(tensor), plain_text(checksums[name]));
  }
  if (checksum_of(entries_under(text_prefix, contents.metadata)) != contents.metadata[text_checksum_key]) {
    fail(ErrorCode::invalid_data, "its text is damaged");
  }
}

bool same_bits(const Tensor& a, const Tensor& b) {
  const detail::HostScope on_the_host;
  const Tensor left = detail::on_host(a).to(Layout::contiguous);
  const Tensor right = detail::on_host(b).to(Layout::contiguous);
  const std::uint64_t bytes = detail::element_bytes(a);
  return bytes == 0 || std::memcmp(left.data<const void>(), right.data<const void>(), bytes) == 0;
}

/// What will be written where. A tied weight has one entry, however many names it has.
class Restoration {
 public:
  explicit Restoration(bool converts) : converts_(converts) {}

  /// Values of a part that has no targets are passed over.
  void match(const TensorTable& values, const TensorTable& targets, const WeightLoadOptions& options) {
    std::set<std::string_view> parts;
    for (const auto& [name, target] : targets) {
      parts.insert(part_of(name));
      if (values.contains(name)) add(name, target, values.at(name));
    }
    for (const auto& [name, target] : targets) {
      if (options.allow_missing || values.contains(name) || find(target)) continue;
      fail(ErrorCode::invalid_data, "tensor '{}' is missing", plain_text(name));
    }
    for (const auto& [name, value] : values) {
      if (options.allow_unused || targets.contains(name) || !parts.contains(part_of(name))) continue;
      fail(ErrorCode::invalid_data, "there is no place for tensor '{}'", plain_text(name));
    }
  }

  void carry_out() const {
    // An error that a stream still holds is thrown now, and not between two writes.
    Stream::current().wait();
    for (const auto& [address, write] : writes_) detail::state_of(write.target).storage->wait_for_writer();
    for (const auto& [address, write] : writes_) detail::copy_across(write.target, write.value);
    Stream::current().wait();
  }

 private:
  struct Write {
    std::string name;
    Tensor target;
    Tensor value;
  };

  void add(const std::string& name, const Tensor& target, Tensor value) {
    const bool convertible = converts_ && detail::is_floating(value.dtype()) && detail::is_floating(target.dtype());
    if (value.shape() != target.shape() || (value.dtype() != target.dtype() && !convertible)) {
      fail(ErrorCode::invalid_data, "tensor '{}' is {}{}, but must be {}{}", plain_text(name), value.dtype(),
           value.shape(), target.dtype(), target.shape());
    }
    if (value.dtype() != target.dtype()) {
      const detail::EngineScope beside(value);
      value = cast(value, target.dtype());
    }
    if (target.read_only()) {
      if (same_bits(value, target)) return;
      fail(ErrorCode::invalid_data, "tensor '{}' is {}, but is fixed at {}", plain_text(name), value, target);
    }
    require(!detail::may_overlap_itself(target.spec()), "tensor '{}' overlaps itself", plain_text(name));
    if (const Write* tied = find(target)) {
      if (same_bits(value, tied->value)) return;
      fail(ErrorCode::invalid_data, "tensors '{}' and '{}' are tied, but their values differ", plain_text(tied->name),
           plain_text(name));
    }
    writes_.emplace(detail::raw_data(target), Write{name, target, std::move(value)});
  }

  const Write* find(const Tensor& target) const {
    for (auto [entry, end] = writes_.equal_range(detail::raw_data(target)); entry != end; ++entry) {
      if (entry->second.target.spec() == target.spec() && target.element_count() > 0) return &entry->second;
    }
    return nullptr;
  }

  bool converts_;
  std::multimap<const void*, Write> writes_;
};

/// With `weights` it takes anyone's file, and without them only a checkpoint.
TextTable restore(const std::filesystem::path& file, const Checkpoint& checkpoint, const WeightLoadOptions* weights) {
  const TensorTable targets = tensors_by_name(checkpoint);
  safetensors::Contents contents = safetensors::load(file, detail::host_for(Engine()));
  Restoration restoration(weights != nullptr);
  try {
    if (!entries_under(own_prefix, contents.metadata).empty()) {
      check_integrity(contents);
    } else if (!weights) {
      fail(ErrorCode::invalid_data, "it is not a checkpoint, as it has no format version; load_weights may take it");
    }
    restoration.match(contents.tensors, targets, weights ? *weights : WeightLoadOptions());
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", plain_text(file.string()), error.what());
  }
  restoration.carry_out();
  return entries_under(text_prefix, contents.metadata);
}

}  // namespace

void save_checkpoint(const std::filesystem::path& file, const Checkpoint& checkpoint, const TextTable& metadata) {
  // Readers of PyTorch's models look for "format".
  safetensors::Contents contents{tensors_by_name(checkpoint),
                                 {{"format", "pt"},
                                  {version_key, std::to_string(checkpoint_version)},
                                  {text_checksum_key, checksum_of(metadata)}}};
  for (const auto& [name, tensor] : contents.tensors) {
    contents.metadata[std::string(checksum_prefix) + name] = checksum_of(tensor);
  }
  for (const auto& [key, value] : metadata) contents.metadata[std::string(text_prefix) + key] = value;
  safetensors::save(file, contents);
}

TextTable load_checkpoint(const std::filesystem::path& file, const Checkpoint& checkpoint) {
  return restore(file, checkpoint, nullptr);
}

void save_weights(const std::filesystem::path& file, const NamedTensors& model) {
  save_checkpoint(file, {.model = model, .generator = {}});
}

void load_weights(const std::filesystem::path& file, const NamedTensors& model, const WeightLoadOptions& options) {
  restore(file, {.model = model, .generator = {}}, &options);
}

void load_weights(const NamedTensors& source, const NamedTensors& model, const WeightLoadOptions& options) {
  TensorTable values = tensors_by_name({.model = source, .generator = {}});
  // A source may be a target too.
  for (auto& [name, value] : values) {
    detail::state_of(value).storage->wait_for_writer();  // On any stream.
    const detail::EngineScope beside(value);
    value = copy(value);
  }
  Restoration restoration(true);
  restoration.match(values, tensors_by_name({.model = model, .generator = {}}), options);
  restoration.carry_out();
}

}  // namespace ranvier::nn
