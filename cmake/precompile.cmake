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
endfunction()
