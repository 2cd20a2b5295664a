// A zip archive is its members, each after a header, then a directory of them, then a record that finds the directory.
#include "run/npz.hpp"

#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <limits>

#include "base/format.hpp"
#include "base/text.hpp"
#include "io/npy.hpp"

namespace ranvier::tools {
namespace {

using detail::InputFile;
using Offset = std::uint64_t;

constexpr std::string_view member_mark = "PK\3\4";
constexpr std::string_view entry_mark = "PK\1\2";
constexpr std::string_view end_mark = "PK\5\6";
constexpr std::string_view wide_end_mark = "PK\6\6";
constexpr std::string_view wide_locator_mark = "PK\6\7";
constexpr Offset member_header_bytes = 30;
constexpr Offset entry_bytes = 46;
constexpr Offset end_bytes = 22;
/// In a field of 4 bytes, this says that the number is in a wider one elsewhere.
constexpr Offset too_wide = 0xffff'ffff;
constexpr Offset stored = 0;
constexpr Offset deflated = 8;
/// zlib counts in 32 bits.
constexpr Offset largest_step = 1 << 30;

void require_sound(bool condition, std::string_view fault) {
  if (!condition) detail::fail(ErrorCode::invalid_data, "the archive is cut short or damaged: {}", fault);
}

Offset number_at(std::string_view record, Offset place, Offset width) {
  require_sound(place + width <= record.size(), "a record ends early");
  Offset number = 0;
  std::memcpy(&number, record.data() + place, width);
  return number;
}

std::string bytes_at(InputFile& file, Offset place, Offset count) {
  require_sound(place <= file.size() && count <= file.size() - place, "a record lies past its end");
  std::string bytes(count, '\0');
  file.seek(place);
  file.read(bytes.data(), count);
  return bytes;
}

uLong add_to_checksum(uLong checksum, const void* data, Offset count) {
  for (Offset done = 0; done < count; done += largest_step) {
    const auto step = static_cast<uInt>(std::min(largest_step, count - done));
    checksum = crc32(checksum, static_cast<const Bytef*>(data) + done, step);
  }
  return checksum;
}

struct Member {
  std::string name;
  Offset method = stored;
  Offset checksum = 0;
  Offset packed_bytes = 0;
  Offset bytes = 0;
  Offset place = 0;
};

std::string read_directory(InputFile& file) {
  // A comment of up to 65,535 bytes may follow the last record, and a locator of 20 bytes come before it.
  const Offset searched = std::min(file.size(), 20 + end_bytes + 0xffff);
  const std::string tail = bytes_at(file, file.size() - searched, searched);
  const std::size_t end = tail.size() < end_bytes ? std::string::npos : tail.rfind(end_mark, tail.size() - end_bytes);
  require_sound(end != std::string::npos, "it has no directory");
  if (end < 20 || !tail.substr(end - 20).starts_with(wide_locator_mark)) {
    return bytes_at(file, number_at(tail, end + 16, 4), number_at(tail, end + 12, 4));
  }
  const std::string wide = bytes_at(file, number_at(tail, end - 12, 8), 56);
  require_sound(wide.starts_with(wide_end_mark), "it has no directory");
  return bytes_at(file, number_at(wide, 48, 8), number_at(wide, 40, 8));
}

/// Takes the first entry off `directory`.
Member next_member(std::string_view& directory) {
  require_sound(directory.starts_with(entry_mark), "its directory has no next entry");
  const auto field = [&](Offset place, Offset width) { return number_at(directory, place, width); };
  const Offset extras_place = entry_bytes + field(28, 2);
  const Offset next = extras_place + field(30, 2) + field(32, 2);
  require_sound(next <= directory.size(), "a record ends early");
  if ((field(8, 2) & 1) != 0) detail::fail(ErrorCode::unsupported, "the archive is encrypted");
  Member member{std::string(directory.substr(entry_bytes, field(28, 2))),
                field(10, 2),
                field(16, 4),
                field(20, 4),
                field(24, 4),
                field(42, 4)};

  const std::string_view extras = directory.substr(extras_place, field(30, 2));
  for (Offset extra = 0; extra + 4 <= extras.size(); extra += 4 + number_at(extras, extra + 2, 2)) {
    if (number_at(extras, extra, 2) != 1) continue;
    Offset wide = extra + 4;
    for (Offset* number : {&member.bytes, &member.packed_bytes, &member.place}) {
      if (*number == too_wide) *number = number_at(extras, std::exchange(wide, wide + 8), 8);
    }
  }
  directory.remove_prefix(next);
  return member;
}

/// Decompresses the next `packed_bytes` of a file, as they are asked for.
class Inflater {
 public:
  Inflater(InputFile& file, Offset packed_bytes) : file_(file), unread_(packed_bytes) {
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  ~Inflater() { inflateEnd(&stream_); }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;

  void read(void* to, Offset count) {
    stream_.next_out = static_cast<Bytef*>(to);
    while (count > 0) {
      if (stream_.avail_in == 0) {
        stream_.next_in = buffer_.data();
        stream_.avail_in = static_cast<uInt>(std::min<Offset>(unread_, buffer_.size()));
        file_.read(buffer_.data(), stream_.avail_in);
        unread_ -= stream_.avail_in;
      }
      const Offset step = std::min(count, largest_step);
      stream_.avail_out = static_cast<uInt>(step);
      const int status = inflate(&stream_, Z_NO_FLUSH);
      count -= step - stream_.avail_out;
      require_sound(status == Z_OK || (status == Z_STREAM_END && count == 0), "it cannot be decompressed");
    }
  }

 private:
  InputFile& file_;
  Offset unread_;
  std::vector<Bytef> buffer_ = std::vector<Bytef>(1 << 16);
  z_stream stream_{};
};

Tensor read_member(InputFile& file, const Member& member) {
  if (member.method != stored && member.method != deflated) {
    detail::fail(ErrorCode::unsupported, "it is compressed by method {}, and NumPy uses deflate", member.method);
  }
  constexpr Offset best_deflation = 1032;
  require_sound(member.bytes <= member.packed_bytes * (member.method == stored ? 1 : best_deflation),
                "a member is larger than it can be");
  const std::string header = bytes_at(file, member.place, member_header_bytes);
  require_sound(header.starts_with(member_mark), "a member is not where its directory says");
  file.seek(member.place + member_header_bytes + number_at(header, 26, 2) + number_at(header, 28, 2));

  Inflater inflater(file, member.packed_bytes);
  uLong checksum = 0;
  const auto source = [&](void* to, Offset count) {
    member.method == stored ? file.read(to, count) : inflater.read(to, count);
    checksum = add_to_checksum(checksum, to, count);
  };
  Tensor tensor = detail::read_npy(source, member.bytes, Engine());
  require_sound(checksum == member.checksum, "a checksum is wrong");
  return tensor;
}

struct Field {
  Offset number;
  int width;
};

void append(std::string& record, std::initializer_list<Field> fields) {
  for (const auto [number, width] : fields) {
    for (int byte = 0; byte < width; ++byte) record.push_back(static_cast<char>(number >> (8 * byte)));
  }
}

/// What a member's header and its entry in the directory have in common.
std::string description_of(const Member& member) {
  constexpr Offset version = 20;
  constexpr Offset first_day_of_1980 = 0x21;
  std::string record;
  append(record, {{version, 2}, {0, 2}, {stored, 2}, {0, 2}, {first_day_of_1980, 2}, {member.checksum, 4}});
  append(record, {{member.bytes, 4}, {member.bytes, 4}, {member.name.size(), 2}, {0, 2}});
  return record;
}

}  // namespace

std::vector<NamedTensor> read_npz(InputFile& file) {
  const std::string directory = read_directory(file);
  std::vector<NamedTensor> tensors;
  Offset unclaimed = file.size();
  for (std::string_view rest = directory; !rest.empty();) {
    Member member = next_member(rest);
    // Else a small file could list one large member any number of times.
    require_sound(member.packed_bytes <= unclaimed, "its members take more bytes than it has");
    unclaimed -= member.packed_bytes;
    if (member.name.ends_with(".npy")) member.name.resize(member.name.size() - 4);
    try {
      tensors.push_back({member.name, read_member(file, member)});
    } catch (const Error& error) {
      detail::fail(error.code(), "array '{}': {}", detail::plain_text(member.name), error.what());
    }
  }
  return tensors;
}

void write_npz(detail::ByteSink sink, const std::vector<NamedTensor>& members) {
  std::string directory;
  Offset place = 0;
  for (const auto& [name, tensor] : members) {
    Member member{.name = name + ".npy", .place = place};
    const auto measure = [&](const void* from, Offset count) {
      member.checksum = add_to_checksum(member.checksum, from, count);
      member.bytes += count;
    };
    detail::write_npy(measure, tensor);
    const std::string header = std::string(member_mark) + description_of(member) + member.name;
    place += header.size() + member.bytes;
    if (place >= too_wide || members.size() >= 0xffff) {
      detail::fail(ErrorCode::unsupported, "the arrays are too many or too large for .npz; use .safetensors");
    }
    sink(header.data(), header.size());
    detail::write_npy(sink, tensor);

    append(directory += entry_mark, {{20, 2}});
    append(directory += description_of(member), {{0, 2}, {0, 2}, {0, 2}, {0, 4}, {member.place, 4}});
    directory += member.name;
  }
  const Offset length = directory.size();
  append(directory += end_mark, {{0, 4}, {members.size(), 2}, {members.size(), 2}, {length, 4}, {place, 4}, {0, 2}});
  sink(directory.data(), directory.size());
}

std::string member_name(std::string_view name) {
  constexpr std::size_t longest = 200;
  std::string safe;
  for (const char letter : name.substr(0, longest)) {
    const bool alphanumeric =
        (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || (letter >= '0' && letter <= '9');
    const bool inner_mark =
        (letter == '.' || letter == '-') && !safe.empty() && safe.back() != '_' && safe.back() != '.';
    safe += alphanumeric || inner_mark ? letter : '_';
  }
  return safe.empty() ? "_" : safe;
}

}  // namespace ranvier::tools
