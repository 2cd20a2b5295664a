// The transport on MPI, which is all of the library `ranvier::mpi`.
//
// A rank that crashes is mpirun's business, which ends the job. One that exits in good order would wait in MPI_Finalize
// for the others while they wait for it, so it first says farewell, and their next meeting throws.
#include "nn/transport.hpp"

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <ranvier/error.hpp>
#include <ranvier/nn/distributed.hpp>
#include <thread>

#include "base/function_ref.hpp"

namespace ranvier::detail {
namespace {

constexpr int note_tag = 0;
constexpr int farewell_tag = 1;
/// MPI counts in ints.
constexpr std::size_t longest_message = std::size_t{1} << 30;

using Note = std::array<char, Transport::longest_note + 1>;

void check(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  throw Error(ErrorCode::internal, std::string("MPI: ") + text.data());
}

bool holds(int (*query)(int*)) {
  int answer = 0;
  check(query(&answer));
  return answer != 0;
}

void for_each_message(Bytes bytes, FunctionRef<void(std::byte*, int)> visit) {
  for (std::size_t start = 0; start < bytes.size(); start += longest_message) {
    visit(bytes.data() + start, static_cast<int>(std::min(longest_message, bytes.size() - start)));
  }
}

/// MPI's own waits spin, on a core that the backward pass could use. So this yields, and if the peers may be far behind
/// it sleeps, each time for a small part of what it has waited already.
std::vector<MPI_Status> complete(std::vector<MPI_Request>& requests, bool may_sleep) {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  std::vector<MPI_Status> statuses(requests.size());
  for (const Clock::time_point start = Clock::now();;) {
    int done = 0;
    check(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, statuses.data()));
    if (done) return statuses;
    if (const Clock::duration waited = Clock::now() - start; may_sleep && waited > 200us) {
      std::this_thread::sleep_for(std::min<Clock::duration>(waited / 8, 1ms));
    } else {
      std::this_thread::yield();
    }
  }
}

class MpiTransport final : public Transport {
 public:
  MpiTransport() {
    // Copies of the world keep our messages from the host's, and notes from data.
    for (MPI_Comm* own : {&notes_, &data_}) {
      check(MPI_Comm_dup(MPI_COMM_WORLD, own));
      check(MPI_Comm_set_errhandler(*own, MPI_ERRORS_RETURN));
    }
    check(MPI_Comm_rank(data_, &rank_));
    check(MPI_Comm_size(data_, &size_));
    check(MPI_Query_thread(&thread_level_));
    // MPI_Finalize, whoever calls it, starts by deleting the attributes of MPI_COMM_SELF.
    const auto on_finalize = [](MPI_Comm, int, void* self, void*) { return static_cast<MpiTransport*>(self)->leave(); };
    int key = 0;
    check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &key, nullptr));
    check(MPI_Comm_set_attr(MPI_COMM_SELF, key, this));
  }

  int rank() const noexcept override { return rank_; }
  int size() const noexcept override { return size_; }
  bool allows_threads() const noexcept override { return thread_level_ == MPI_THREAD_MULTIPLE; }

  Notes meet(std::string_view note) override {
    return meet_and(note, [](std::vector<MPI_Request>&) {});
  }

  Notes exchange(std::string_view note, std::span<const Bytes> out, std::span<const Bytes> in) override {
    return meet_and(note, [&](std::vector<MPI_Request>& requests) {
      for_each_peer([&](int peer) {
        for_each_message(in[static_cast<std::size_t>(peer)], [&](std::byte* first, int count) {
          check(MPI_Irecv(first, count, MPI_BYTE, peer, 0, data_, &requests.emplace_back()));
        });
        for_each_message(out[static_cast<std::size_t>(peer)], [&](std::byte* first, int count) {
          check(MPI_Isend(first, count, MPI_BYTE, peer, 0, data_, &requests.emplace_back()));
        });
      });
    });
  }

  Notes broadcast(std::string_view note, Bytes bytes, int root) override {
    return meet_and(note, [&](std::vector<MPI_Request>& requests) {
      for_each_message(bytes, [&](std::byte* first, int count) {
        check(MPI_Ibcast(first, count, MPI_BYTE, root, data_, &requests.emplace_back()));
      });
    });
  }

 private:
  Notes meet_and(std::string_view note, FunctionRef<void(std::vector<MPI_Request>&)> start_transfer) {
    const std::lock_guard lock(mutex_);
    if (has_left_) throw Error(ErrorCode::invalid_argument, "MPI has been finalised");
    if (thread_level_ < MPI_THREAD_SERIALIZED && !holds(MPI_Is_thread_main))
      throw Error(ErrorCode::invalid_argument, "MPI was initialised for its main thread alone");
    require_everyone();
    Notes notes = gather(note);
    if (std::ranges::count(notes, notes[0]) != size_) return notes;
    std::vector<MPI_Request> requests;
    start_transfer(requests);
    complete(requests, false);
    return notes;
  }

  Notes gather(std::string_view note) {
    std::vector<Note> notes(static_cast<std::size_t>(size_));
    Note& own = notes[static_cast<std::size_t>(rank_)];
    note.copy(own.data(), longest_note);
    std::vector<MPI_Request> requests;
    for_each_peer([&](int peer) {
      check(MPI_Irecv(notes[static_cast<std::size_t>(peer)].data(), sizeof(Note), MPI_CHAR, peer, MPI_ANY_TAG, notes_,
                      &requests.emplace_back()));
    });
    const std::size_t receives = requests.size();
    for_each_peer([&](int peer) {
      check(MPI_Isend(own.data(), sizeof(Note), MPI_CHAR, peer, note_tag, notes_, &requests.emplace_back()));
    });
    const std::vector<MPI_Status> statuses = complete(requests, true);
    for (const MPI_Status& status : std::span(statuses).first(receives)) {
      if (status.MPI_TAG == farewell_tag) departed_.push_back(status.MPI_SOURCE);
    }
    require_everyone();
    Notes texts;
    texts.reserve(notes.size());
    for (const Note& each : notes) texts.emplace_back(each.data());
    return texts;
  }

  /// Each rank starts with its neighbour, so that they do not all send to the same one at once.
  void for_each_peer(FunctionRef<void(int)> visit) const {
    for (int step = 1; step < size_; ++step) visit((rank_ + step) % size_);
  }

  void require_everyone() const {
    if (departed_.empty()) return;
    throw Error(ErrorCode::internal, "rank " + std::to_string(departed_[0]) + " has left the job, but rank " +
                                         std::to_string(rank_) + " still needs it");
  }

  /// Says farewell, and takes what the others send until they have done so too.
  int leave() noexcept {
    try {
      const std::lock_guard lock(mutex_);
      has_left_ = true;
      std::vector<MPI_Request> farewells;
      for_each_peer([&](int peer) {
        check(MPI_Isend(nullptr, 0, MPI_CHAR, peer, farewell_tag, notes_, &farewells.emplace_back()));
      });
      for_each_peer([&](int peer) {
        Note note;
        std::vector<MPI_Request> request(1);
        for (bool gone = std::ranges::count(departed_, peer) != 0; !gone;) {
          check(MPI_Irecv(note.data(), sizeof(Note), MPI_CHAR, peer, MPI_ANY_TAG, notes_, request.data()));
          gone = complete(request, true)[0].MPI_TAG == farewell_tag;
        }
      });
      complete(farewells, true);
      for (MPI_Comm* own : {&notes_, &data_}) check(MPI_Comm_free(own));
      return MPI_SUCCESS;
    } catch (const std::exception&) {
      return MPI_ERR_OTHER;
    }
  }

  MPI_Comm notes_ = MPI_COMM_NULL;
  MPI_Comm data_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  int thread_level_ = MPI_THREAD_SINGLE;

  std::mutex mutex_;
  std::vector<int> departed_;
  bool has_left_ = false;
};

/// By the marks of mpirun and of the interfaces through which schedulers start ranks.
bool was_launched() {
  return std::ranges::any_of(
      std::array{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK", "PMI_FD", "PMI_PORT", "SLURM_STEP_ID", "ALPS_APP_PE"},
      [](const char* name) { return std::getenv(name) != nullptr; });
}

void initialize_until_exit() {
  int level = 0;
  check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level));
  // The child of a fork is no rank.
  static const pid_t owner = getpid();
  std::atexit([] {
    if (getpid() == owner && !holds(MPI_Finalized)) MPI_Finalize();
  });
}

}  // namespace

Transport* ranvier_mpi_transport() {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (holds(MPI_Finalized)) throw Error(ErrorCode::invalid_argument, "MPI has been finalised");
  if (!holds(MPI_Initialized)) {
    // For a lone process, Open MPI would start a daemon that listens on the network.
    if (!was_launched()) return nullptr;
    initialize_until_exit();
  }
  static auto* const transport = new MpiTransport;
  return transport;
}

}  // namespace ranvier::detail
