// A GPU engine's memory, streams, errors and cache of kernels.
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "core/support.hpp"
#include "gpu/support.hpp"

namespace ranvier::gpu_tests {
namespace {

using test::counting;
using test::Floats;
using test::rejects;
using test::throws;

class GpuRuntime : public GpuTest {};

TEST_F(GpuRuntime, ATensorGoesThereAndBackInItsLayout) {
  const Tensor host = counting({2, 3, 4, 5}).to(Layout::channels_last);
  const Tensor there = host.to(engine());
  EXPECT_EQ(there.engine(), engine());
  EXPECT_EQ(there.strides(), host.strides());
  EXPECT_EQ(there.to(Engine()).strides(), host.strides());
  EXPECT_EQ(there.to_vector(), host.to_vector());
  EXPECT_EQ(there.slice(2, 3, 0, -2).to_vector(), host.slice(2, 3, 0, -2).to_vector());
  EXPECT_EQ(host.slice(1, 1, 2).to(engine()).to_vector(), host.slice(1, 1, 2).to_vector());
  EXPECT_EQ(Tensor::full({3}, 2.5, DType::f32, Layout::contiguous, engine()).to_vector(), Floats(3, 2.5));
  EXPECT_TRUE(counting({0, 3}).to(engine()).to_vector().empty());
  EXPECT_EQ(to_string(counting({2}, engine())), "f32[2] on " + std::string(engine().kind()) + " [0, 1]");
}

TEST_F(GpuRuntime, NothingMovesBetweenEnginesUnasked) {
  const Tensor here = counting({4});
  const Tensor there = counting({4}, engine());
  EXPECT_TRUE(rejects("add: b is on the cpu engine", [&] { add(there, here); }));
  EXPECT_TRUE(rejects("but the work is on the cpu engine", [&] { add(here, there); }));
  EXPECT_TRUE(rejects("a tensor given for an output is on the cpu", [&] { call(Relu{}, {there}, {here}); }));
  EXPECT_TRUE(rejects("b is on another", [&] { add(there, there.to(new_engine())); }));
  EXPECT_TRUE(rejects("the host cannot reach it", [&] { there.data<float>(); }));
  EXPECT_EQ(add(there, there).to_vector(), (Floats{0, 2, 4, 6}));
}

TEST_F(GpuRuntime, HostMemoryIsNotTakenForTheDevices) {
  const StreamScope scope(Stream::default_for(engine()));
  float value = 3;
  EXPECT_EQ(Tensor::borrow(&value, {1}).engine().kind(), "cpu");
}

TEST_F(GpuRuntime, AnOpThatItLacksIsAnError) {
  const Tensor doubles = Tensor::from_values({1.0, 2.0}, {2}, engine());
  EXPECT_TRUE(throws(ErrorCode::unsupported, "it does not take f64", [&] { softmax(doubles); }));
  EXPECT_TRUE(throws(ErrorCode::unsupported, "quantize_dynamic: the " + std::string(engine().kind()) + " engine has no",
                     [&] { call(Op("quantize_dynamic"), {counting({4}, engine())}); }));
  EXPECT_EQ(doubles.to_vector<double>(), (std::vector{1.0, 2.0}));
}

TEST_F(GpuRuntime, ADeviceThatIsNotThereIsAnError) {
  EXPECT_TRUE(throws(ErrorCode::unsupported, "device 99", [] { new_engine({.device = 99}); }));
  EXPECT_TRUE(rejects("there is no kind 'tpu'", [] { Engine::of_kind("tpu"); }));
}

TEST_F(GpuRuntime, ItWorksAfterMemoryRunsOut) {
  const auto bytes = [](std::int64_t count, const Engine& on) {
    return Tensor::empty({count}, DType::u8, Layout::contiguous, on);
  };
  EXPECT_TRUE(throws(ErrorCode::out_of_memory, "bytes", [&] { bytes(std::int64_t{1} << 50, engine()); }));
  EXPECT_EQ(counting({2}, engine()).to_vector(), (Floats{0, 1}));

  const Engine small = new_engine({.memory_limit = 1 << 20});
  Tensor most = bytes(900'000, small);
  EXPECT_TRUE(throws(ErrorCode::out_of_memory, "memory limit", [&] { bytes(200'000, small); }));
  most = {};
  EXPECT_EQ(counting({50'000}, small).to_vector().back(), 49'999);
}

TEST_F(GpuRuntime, ASteadyLoopReusesItsMemoryWithoutWaiting) {
  const Engine fresh = new_engine();
  const Tensor one = Tensor::from_values(Floats(1 << 14, 1), {1 << 14}, fresh);
  Tensor total = one;
  for (int i = 0; i < 200; ++i) total = add(total, one);
  EXPECT_EQ(total.to_vector(), Floats(1 << 14, 201));
  EXPECT_EQ(fresh.memory_usage().peak, 3U << 16);
}

TEST_F(GpuRuntime, StreamsShareTensorsAndFreedMemoryInOrder) {
  const Tensor one = Tensor::from_values(Floats(1 << 16, 1), {1 << 16}, engine());
  const auto count_up = [&](Tensor total, int steps) {
    const std::array streams{Stream(engine()), Stream(engine())};
    for (int i = 0; i < steps; ++i) {
      const StreamScope scope(streams[static_cast<std::size_t>(i / 5 % 2)]);
      total = add(total, one);
    }
    return total.to_vector();
  };
  Floats other;
  std::thread thread([&] { other = count_up(one, 40); });
  EXPECT_EQ(count_up(one, 60), Floats(1 << 16, 61));
  thread.join();
  EXPECT_EQ(other, Floats(1 << 16, 41));
}

TEST_F(GpuRuntime, EventsOrderTwoStreams) {
  const Stream first(engine());
  const Stream second(engine());
  Tensor x = counting({1 << 16}, engine());
  first.submit([&] {
    EXPECT_EQ(Stream::current(), first);
    for (int i = 0; i < 10; ++i) x = add(x, x);
  });
  const Event made = first.record();
  second.wait_for(made);
  second.wait();
  EXPECT_TRUE(made.done());
  EXPECT_EQ(x.to_vector()[3], 3 << 10);
  EXPECT_NE(first.native_handle(), second.native_handle());
}

TEST_F(GpuRuntime, AnErrorInTheDataReachesTheNextWaitAndStopsUpdates) {
  const Stream stream(engine());
  const StreamScope scope(stream);
  const Tensor table = counting({3, 2});
  const Tensor state = counting({1, 2});
  const Event before = stream.record();
  const Tensor rows = embedding(Tensor::from_values<std::int64_t>({7}, {1}), table);
  call(Op("slice_assign"), {state, rows});
  before.wait();
  EXPECT_TRUE(throws(ErrorCode::invalid_data, "embedding: ", [&] { stream.wait(); }));
  EXPECT_TRUE(throws(ErrorCode::invalid_data, "has no values", [&] { rows.to_vector(); }));
  EXPECT_EQ(state.to_vector(), (Floats{0, 1}));

  call(Op("slice_assign"), {state, embedding(Tensor::from_values<std::int64_t>({2}, {1}), table)});
  EXPECT_EQ(state.to_vector(), (Floats{4, 5}));
}

TEST_F(GpuRuntime, TheCallersQueueAndBufferAreBorrowed) {
  // Another engine stands for the caller.
  const Stream callers(engine());
  const StreamScope callers_scope(callers);
  const Tensor memory = counting({8});
  const Engine guest = new_engine({.queue = callers.native_handle()});
  EXPECT_EQ(Stream::default_for(guest).native_handle(), callers.native_handle());

  const NativeMemory place = memory.slice(0, 2).native_memory();
  auto owner = std::make_shared<int>();
  const std::weak_ptr watched = owner;
  const Stream borrowed = Stream::borrow(guest, callers.native_handle());
  {
    const StreamScope scope(borrowed);
    const auto view = [&](std::int64_t skipped) {
      return Tensor::borrow(place.handle, {DType::f32, {3}},
                            {.owner = owner, .engine = guest, .byte_offset = place.byte_offset + 4 * skipped});
    };
    EXPECT_TRUE(rejects("overlaps", [&] { call(Add{}, {view(0), view(0)}, {view(1)}); }));
    if (guest.kind() == "opencl") {
      EXPECT_TRUE(rejects("but the buffer has 64", [&] { view(12); }));
    }
    call(Add{}, {view(0), view(0)}, {view(3)});
  }
  owner.reset();
  EXPECT_FALSE(watched.expired());
  Stream::default_for(guest).wait();
  borrowed.wait();
  EXPECT_TRUE(watched.expired());
  EXPECT_EQ(memory.to_vector(), (Floats{0, 1, 2, 3, 4, 4, 6, 8}));
}

TEST_F(GpuRuntime, KernelsAreKeptOnDiskAndADamagedOneIsRebuilt) {
  namespace fs = std::filesystem;
  const fs::path folder = fs::path(testing::TempDir()) / ("ranvier-kernels-" + std::to_string(getpid()));
  const auto run = [&](const fs::path& cache) {
    std::string warnings;
    const Engine fresh =
        new_engine({.cache_folder = cache.string(), .log = [&](LogLevel, std::string_view line) { warnings += line; }});
    for (const std::int64_t size : {3, 1000, 70'001}) {
      const Tensor x = counting({size}, fresh);
      EXPECT_EQ(add(x, x).to_vector().back(), 2 * (size - 1));
    }
    return warnings;
  };
  run(folder);
  const std::vector<fs::path> files(fs::directory_iterator(folder), {});
  ASSERT_EQ(files.size(), 1U) << "a new shape compiles nothing";
  const auto written = fs::last_write_time(files[0]);
  const std::uintmax_t size = fs::file_size(files[0]);
  run(folder);
  EXPECT_EQ(fs::last_write_time(files[0]), written);

  fs::resize_file(files[0], size / 2);
  run(folder);
  EXPECT_GT(fs::file_size(files[0]), size / 2);
  std::fstream(files[0], std::ios::in | std::ios::out).seekp(static_cast<std::streamoff>(size / 2)) << "damage";
  const auto damaged = fs::last_write_time(files[0]);
  run(folder);
  EXPECT_NE(fs::last_write_time(files[0]), damaged);

  EXPECT_NE(run(files[0] / "beneath").find("compiled kernels cannot be kept in"), std::string::npos);
  fs::remove_all(folder);
}

TEST_F(GpuRuntime, AForkedChildIsToldAndDoesNotHang) {
  const Tensor x = counting({4}, engine());
  const pid_t child = fork();
  if (child == 0) _exit(rejects("before this process forked", [&] { add(x, x); }) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace ranvier::gpu_tests
