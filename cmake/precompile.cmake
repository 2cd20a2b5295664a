# Reading the standard headers takes longer than compiling most files, so each target reads them once. Only system
# headers are listed, so that no change to the project makes the result stale. scripts/tidy builds without them, which
# catches a missing include.
function(ranvier_precompile target)
  set(headers algorithm array atomic chrono cmath cstring functional limits memory mutex numeric optional span string
    string_view utility variant vector ${ARGN})
  list(TRANSFORM headers REPLACE ".+" "<\\0>")
  target_precompile_headers(${target} PRIVATE ${headers})
  # ccache needs these to cache what uses a precompiled header.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>
    "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
  # Clang blames whoever calls std::stable_sort for the deprecated function that libstdc++ 12 uses inside it.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)
endfunction()

# The files of a folder all instantiate the same containers, and compile two or three times as fast as one unit. So their
# private names must differ. -DCMAKE_UNITY_BUILD=OFF compiles them one by one, which is quicker after a small change.
function(ranvier_compile_together target)
  if(DEFINED CMAKE_UNITY_BUILD AND NOT CMAKE_UNITY_BUILD)
    return()
  endif()
  set(most_files 20)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(folder IN LISTS ARGN)
    file(GLOB files CONFIGURE_DEPENDS ${folder}/*.cpp)
    string(MAKE_C_IDENTIFIER ${folder} name)
    set(count 0)
    foreach(file IN LISTS files)
      math(EXPR part "${count} / ${most_files}")
      math(EXPR count "${count} + 1")
      set_property(SOURCE ${file} PROPERTY UNITY_GROUP ${name}_${part})
    endforeach()
  endforeach()
endfunction()
