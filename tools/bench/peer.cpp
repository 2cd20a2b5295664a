#include "bench/peer.hpp"

#include <dlfcn.h>

#include "base/format.hpp"

namespace ranvier::tools {

std::unique_ptr<Peer> load_peer(const std::string& name, int threads, const char* max_isa) {
  // The search path that finds it is the build tree's, which installing removes. It is never unloaded, since its
  // threads outlive it.
  void* module = dlopen(detail::formatted("ranvier_{}.so", name).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* make = module != nullptr ? dlsym(module, "ranvier_make_peer") : nullptr;
  if (make == nullptr) {
    detail::fail(ErrorCode::unsupported,
                 "--vs={} works in a build tree that has found that peer: run scripts/peers, then build again ({})",
                 name, static_cast<const char*>(dlerror()));
  }
  return std::unique_ptr<Peer>(reinterpret_cast<MakePeer*>(make)(threads, max_isa));
}

}  // namespace ranvier::tools
