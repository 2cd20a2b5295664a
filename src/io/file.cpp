#include "io/file.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cerrno>
#include <chrono>
#include <system_error>

#include "base/format.hpp"
#include "base/platform.hpp"
#include "base/shape.hpp"
#include "base/text.hpp"
#include "core/placement.hpp"
#include "core/recorder.hpp"

namespace ranvier::detail {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little);

std::string system_message() { return std::generic_category().message(errno); }

void naming(const fs::path& path, FunctionRef<void()> work) {
  try {
    work();
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", plain_text(path.string()), error.what());
  }
}

void refuse_lfs_pointer(InputFile& file) {
  constexpr std::string_view mark = "version https://git-lfs";
  std::string start(std::min<std::uint64_t>(mark.size(), file.size()), '\0');
  file.read(start.data(), start.size());
  if (start == mark) fail(ErrorCode::invalid_data, "it is a Git LFS pointer; `git lfs pull` fetches the real file");
  file.seek(0);
}

/// A link is followed, so that it stays a link.
fs::path replaceable(const fs::path& path) {
  std::error_code error;
  fs::path target = fs::weakly_canonical(fs::absolute(path, error), error);
  require(!error, "it cannot be written: {}", error.message());
  require(!fs::exists(target, error) || fs::is_regular_file(target, error),
          "it is not a plain file, so is not replaced");
  require(fs::is_directory(target.parent_path(), error), "it cannot be written, as its folder does not exist");
  return target;
}

/// A file beside its target, which is removed unless it is committed.
class Draft {
 public:
  explicit Draft(fs::path target) : target_(std::move(target)) {
    static std::atomic<unsigned> drafts{0};
    do {
      const auto ticks = std::chrono::system_clock::now().time_since_epoch().count();
      path_ = target_.parent_path() / formatted(".ranvier-{:x}-{}.part", ticks, drafts++);
      file_.reset(std::fopen(path_.string().c_str(), "wbx"));
    } while (!file_ && errno == EEXIST);
    if (!file_) fail(ErrorCode::invalid_argument, "it cannot be written: {}", system_message());
    std::error_code ignored;
    if (const fs::file_status old = fs::status(target_, ignored); fs::exists(old)) {
      fs::permissions(path_, old.permissions(), ignored);
    }
  }
  ~Draft() {
    file_.reset();
    std::error_code ignored;
    if (!path_.empty()) fs::remove(path_, ignored);
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  void write(const void* from, std::uint64_t count) {
    if (count > 0 && std::fwrite(from, 1, count, file_.get()) != count) failed(system_message());
  }

  void commit() {
    if (!flush_to_disk(file_.get()) || std::fclose(file_.release()) != 0) failed(system_message());
    std::error_code error;
    fs::rename(path_, target_, error);
    if (error) failed(error.message());
    path_.clear();
  }

 private:
  [[noreturn]] static void failed(const std::string& cause) {
    fail(ErrorCode::internal, "it could not be written, and is left as it was: {}", cause);
  }

  fs::path target_;
  fs::path path_;
  std::unique_ptr<std::FILE, CloseFile> file_;
};

}  // namespace

InputFile::InputFile(const fs::path& path) {
  std::error_code error;
  size_ = fs::file_size(path, error);
  require(!error, "it cannot be read: {}", error.message());
  file_.reset(std::fopen(path.string().c_str(), "rb"));
  if (!file_) fail(ErrorCode::invalid_argument, "it cannot be read: {}", system_message());
}

void InputFile::seek(std::uint64_t offset) {
  if (offset > size_ || std::fseek(file_.get(), static_cast<long>(offset), SEEK_SET) != 0) {
    fail(ErrorCode::invalid_data, "it is cut short or damaged: it refers to byte {}, but has {}", offset, size_);
  }
}

void InputFile::read(void* to, std::uint64_t count) {
  if (count == 0 || std::fread(to, 1, count, file_.get()) == count) return;
  if (std::ferror(file_.get()) != 0) fail(ErrorCode::internal, "it could not be read: {}", system_message());
  fail(ErrorCode::invalid_data, "it is cut short, at {} bytes", size_);
}

void read_file(const fs::path& path, FunctionRef<void(InputFile&)> read) {
  naming(path, [&] {
    InputFile file(path);
    refuse_lfs_pointer(file);
    read(file);
  });
}

void replace_file(const fs::path& path, FunctionRef<void(ByteSink)> write) {
  naming(path, [&] {
    Draft draft(replaceable(path));
    write([&](const void* from, std::uint64_t count) { draft.write(from, count); });
    draft.commit();
  });
}

void require_replaceable(const fs::path& path) {
  naming(path, [&] { const Draft trial(replaceable(path)); });
}

Tensor read_elements(ByteSource source, std::uint64_t bytes, DType dtype, const Dims& shape, const Engine& engine) {
  // Checked before anything is allocated, so that a damaged header cannot ask for more than the file holds.
  auto needed = static_cast<std::uint64_t>(bytes_of(dtype));
  for (const Index size : shape) {
    if (__builtin_mul_overflow(needed, size, &needed))
      fail(ErrorCode::invalid_data, "the shape {} is too large", shape);
  }
  if (needed != bytes) {
    fail(ErrorCode::invalid_data, "{}{} takes {} bytes, but has {}{}", dtype, shape, needed, bytes,
         bytes < needed ? ", so the file is cut short or damaged" : "");
  }
  const RecorderScope even_in_a_trace(nullptr);
  Tensor tensor = Tensor::empty(shape, dtype, Layout::contiguous, host_for(engine));
  auto* data = static_cast<std::uint8_t*>(tensor.data());
  source(data, bytes);
  if (dtype == DType::boolean) std::transform(data, data + bytes, data, [](std::uint8_t byte) { return byte != 0; });
  return tensor.to(engine);
}

void write_elements(ByteSink sink, const Tensor& tensor) {
  const Tensor values = on_host(tensor);
  values.data<const void>();  // A copy would not wait for a writer on another stream.
  const RecorderScope even_in_a_trace(nullptr);
  const HostScope on_the_host;
  const Tensor contiguous = values.to(Layout::contiguous);
  sink(contiguous.data<const void>(), element_bytes(tensor));
}

std::uint64_t element_bytes(const Tensor& tensor) {
  return static_cast<std::uint64_t>(tensor.element_count() * bytes_of(tensor.dtype()));
}

}  // namespace ranvier::detail
