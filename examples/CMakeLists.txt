find_package(ZLIB REQUIRED)

add_library(fashion_mnist STATIC fashion_mnist.cpp)
target_include_directories(fashion_mnist PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(fashion_mnist PUBLIC ZLIB::ZLIB)

add_executable(train_fashion_mnist train_fashion_mnist.cpp)
target_link_libraries(train_fashion_mnist PRIVATE ranvier::ranvier fashion_mnist)

find_package(Iconv REQUIRED)
foreach(program train_with_modules mobilenet_v2 character_lstm)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE ranvier::ranvier)
  # The time goes into compiling these, not into running their own code.
  target_compile_options(${program} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()
target_link_libraries(train_with_modules PRIVATE fashion_mnist)
target_link_libraries(character_lstm PRIVATE Iconv::Iconv)

find_package(Threads REQUIRED)
add_executable(under_a_framework under_a_framework.cpp)
target_link_libraries(under_a_framework PRIVATE ranvier::ranvier Threads::Threads)

find_package(nlohmann_json 3 REQUIRED)
find_path(RANVIER_STB_INCLUDE_DIR stb/stb_image.h REQUIRED)
add_executable(classify_image classify_image.cpp)
target_include_directories(classify_image SYSTEM PRIVATE ${RANVIER_STB_INCLUDE_DIR})
target_link_libraries(classify_image PRIVATE ranvier::ranvier nlohmann_json::nlohmann_json)
# Its own code takes no time to run, and its headers take long to optimise.
target_compile_options(classify_image PRIVATE $<$<CONFIG:Release>:-O1>)

find_package(ICU REQUIRED COMPONENTS uc)
add_executable(word2vec
  word2vec/corpus.cpp word2vec/main.cpp word2vec/output_file.cpp word2vec/sampler.cpp word2vec/skip_gram.cpp)
target_include_directories(word2vec PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(word2vec PRIVATE ranvier::ranvier ICU::uc ZLIB::ZLIB)
ranvier_compile_together(word2vec word2vec)

enable_language(C)
foreach(program convolution run_model)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE ranvier::ranvier)
  set_target_properties(${program} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
endforeach()

if(TARGET ranvier::mpi)
  add_executable(train_distributed train_distributed.cpp)
  target_link_libraries(train_distributed PRIVATE ranvier::ranvier ranvier::mpi fashion_mnist)
  target_compile_options(train_distributed PRIVATE $<$<CONFIG:Release>:-O1>)
endif()
