find_package(ZLIB REQUIRED)

add_library(fashion_mnist STATIC fashion_mnist.cpp)
target_include_directories(fashion_mnist PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(fashion_mnist PUBLIC ZLIB::ZLIB)

add_executable(train_fashion_mnist train_fashion_mnist.cpp)
target_link_libraries(train_fashion_mnist PRIVATE ranvier::ranvier fashion_mnist)
