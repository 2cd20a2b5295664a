# The Python package. In a build tree it is importable with PYTHONPATH=<build>/python.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
if(NOT nanobind_DIR)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_package(nanobind 3 CONFIG REQUIRED)

set(package_dir ${PROJECT_BINARY_DIR}/python/ranvier)
file(GLOB sources CONFIGURE_DEPENDS extension/*.cpp)
nanobind_add_module(ranvier_python NB_STATIC NB_DOMAIN ranvier NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
# The command is linked in too, so that the wheel holds one copy of the library.
target_link_libraries(ranvier_python PRIVATE ranvier_command)
target_compile_options(ranvier_python PRIVATE $<$<CONFIG:Release>:-O2>)
target_link_options(ranvier_python PRIVATE
  $<$<PLATFORM_ID:Linux>:LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/extension/exports.map>)
set_target_properties(ranvier_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package_dir})
if(NOT DEFINED CMAKE_UNITY_BUILD)
  # Much of the compile time is in nanobind's headers, so they are read once.
  set_target_properties(ranvier_python PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()
target_compile_options(nanobind-static PRIVATE -Wno-shadow)

# The package loads this when it is asked for ranks, and needs no MPI until then.
target_link_libraries(ranvier_python PRIVATE ${CMAKE_DL_LIBS})
if(TARGET ranvier_mpi)
  add_dependencies(ranvier_python ranvier_mpi)
  if(SKBUILD)
    install(PROGRAMS $<TARGET_FILE:ranvier_mpi> DESTINATION ranvier COMPONENT python)
  else()
    add_custom_command(TARGET ranvier_python POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink
      $<TARGET_FILE:ranvier_mpi> ${package_dir}/$<TARGET_FILE_NAME:ranvier_mpi>)
  endif()
endif()

if(SKBUILD)
  install(TARGETS ranvier_python LIBRARY DESTINATION ranvier COMPONENT python)
else()
  file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/ranvier
    ranvier/*.py ranvier/*.pyi ranvier/py.typed)
  foreach(name IN LISTS package_files)
    cmake_path(GET name PARENT_PATH folder)
    file(MAKE_DIRECTORY ${package_dir}/${folder})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/ranvier/${name} ${package_dir}/${name} SYMBOLIC COPY_ON_ERROR)
  endforeach()
  # What installing would write, so that torch.compile finds the backend by its name here too.
  set(information ${PROJECT_BINARY_DIR}/python/ranvier.dist-info)
  file(WRITE ${information}/METADATA "Metadata-Version: 2.1\nName: ranvier\nVersion: ${PROJECT_VERSION}\n")
  file(WRITE ${information}/entry_points.txt "[torch_dynamo_backends]\nranvier = ranvier.torch:backend\n")
endif()
