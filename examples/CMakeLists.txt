find_package(ZLIB REQUIRED)

add_executable(train_fashion_mnist train_fashion_mnist.cpp fashion_mnist.cpp)
target_link_libraries(train_fashion_mnist PRIVATE ranvier::ranvier ZLIB::ZLIB)
