# Prints docs/ops.md. It is for this project's own use, and is not installed.
add_executable(op_reference main.cpp)
target_compile_options(op_reference PRIVATE -O0)
target_link_libraries(op_reference PRIVATE ranvier_internal)
