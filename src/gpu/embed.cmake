# Writes the kernel files in FOLDER into the C++ file OUTPUT.
file(GLOB names RELATIVE ${FOLDER} ${FOLDER}/*.cl)
set(text "#include \"gpu/runtime/kernel_files.hpp\"\n\nnamespace ranvier::detail::gpu {\n\n")
string(APPEND text "std::span<const KernelFile> kernel_files() {\n  static constexpr KernelFile files[] = {\n")
foreach(name IN LISTS names)
  file(READ ${FOLDER}/${name} contents)
  string(APPEND text "{\"${name}\", R\"kernel(${contents})kernel\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${text}  };\n  return files;\n}\n\n}  // namespace ranvier::detail::gpu\n")
