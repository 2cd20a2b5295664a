// A library that is opened when an engine is made, so that Ranvier loads without it. It is never closed.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>

namespace ranvier::detail::gpu {

class SharedLibrary {
 public:
  /// The first of these that opens.
  SharedLibrary(std::initializer_list<const char*> names);

  /// The program and the libraries that it was started with.
  static std::optional<SharedLibrary> process_if_it_has(const char* function);

  explicit operator bool() const { return handle_ != nullptr; }
  /// Why none did.
  const std::string& failure() const { return failure_; }

  /// Throws `unsupported` if it has no such function.
  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(symbol(name));
  }

 private:
  void* symbol(const char* name) const;

  void* handle_ = nullptr;
  std::string name_;
  std::string failure_;
};

}  // namespace ranvier::detail::gpu

/// A member with the name and the type of a function in the vendor's header, found in the member `library` before it.
/// The name is expanded first, since headers rename functions by macros.
#define RANVIER_IMPORT(function) RANVIER_IMPORT_EXPANDED(function)
#define RANVIER_IMPORT_EXPANDED(function) \
  decltype(::function)* const function = library.find<decltype(::function)>(#function)
