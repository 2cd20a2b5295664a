// An executor on the OpenMP threads that a host already has, so that no second pool competes with them for the cores.
//
// Nothing is linked or compiled against OpenMP. GNU's, LLVM's and Intel's runtimes all export GNU's entry point for a
// parallel region, and it is looked up among the dependencies of the host's own library.
#include <dlfcn.h>

#include <algorithm>

#include "base/platform.hpp"
#include "base/text.hpp"
#include "bindings.hpp"

namespace ranvier::python {
namespace {

class OpenMpExecutor {
 public:
  explicit OpenMpExecutor(const std::string& path) {
    // It is never closed, since the runtime must outlive the engine.
    void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    const auto find = [&]<class Function>(Function*& function, const char* name) {
      function = library != nullptr ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
      if (function != nullptr) {
        // The library itself is bound to a runtime that was preloaded, if there is one.
        if (void* global = dlsym(RTLD_DEFAULT, name)) function = reinterpret_cast<Function*>(global);
        return;
      }
      throw Error(library != nullptr ? ErrorCode::unsupported : ErrorCode::invalid_argument,
                  "Engine: openmp is '" + detail::plain_text(path) + "', which " +
                      (library != nullptr ? "uses no OpenMP runtime" : "is not a library that has been loaded"));
    };
    find(parallel_, "GOMP_parallel");
    find(thread_number_, "omp_get_thread_num");
    find(team_size_, "omp_get_num_threads");
    find(usual_team_size_, "omp_get_max_threads");
  }

  void operator()(int count, const std::function<void(int)>& work) const {
    // After a fork, GNU's runtime waits for ever for the threads that it had.
    if (generation_ != detail::fork_generation()) {
      for (int i = 0; i < count; ++i) work(i);
      return;
    }
    Region region{this, count, &work};
    // GNU's runtime ends the threads that a smaller team leaves out, and would have to start them again.
    parallel_(take_part, &region, static_cast<unsigned>(std::max(count, usual_team_size_())), 0);
  }

 private:
  struct Region {
    const OpenMpExecutor* executor;
    int count;
    const std::function<void(int)>* work;
  };

  static void take_part(void* argument) {
    const auto& [executor, count, work] = *static_cast<const Region*>(argument);
    for (int i = executor->thread_number_(); i < count; i += executor->team_size_()) (*work)(i);
  }

  void (*parallel_)(void (*body)(void*), void* argument, unsigned threads, unsigned flags) = nullptr;
  int (*thread_number_)() = nullptr;
  int (*team_size_)() = nullptr;
  int (*usual_team_size_)() = nullptr;
  unsigned generation_ = detail::fork_generation();
};

}  // namespace

Executor openmp_executor(nb::handle library) {
  return OpenMpExecutor(to_path(nb::cast<nb::bytes>(nb::module_::import_("os").attr("fsencode")(library))));
}

}  // namespace ranvier::python
