add_executable(overhead overhead.cpp)
target_link_libraries(overhead PRIVATE ranvier_command)
