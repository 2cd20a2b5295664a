find_package(ZLIB REQUIRED)

add_library(fashion_mnist STATIC fashion_mnist.cpp)
target_include_directories(fashion_mnist PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(fashion_mnist PUBLIC ZLIB::ZLIB)

add_executable(train_fashion_mnist train_fashion_mnist.cpp)
target_link_libraries(train_fashion_mnist PRIVATE ranvier::ranvier fashion_mnist)

find_package(Threads REQUIRED)
add_executable(under_a_framework under_a_framework.cpp)
target_link_libraries(under_a_framework PRIVATE ranvier::ranvier Threads::Threads)

enable_language(C)
add_executable(convolution convolution.c)
target_link_libraries(convolution PRIVATE ranvier::ranvier)
set_target_properties(convolution PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
