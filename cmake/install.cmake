# What `cmake --install` puts in place. No file names the prefix, so the tree can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# What the C++ compiler links and the C compiler does not, which a C program needs beside the static library.
set(cxx_runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER cxx_runtime INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|c\\+\\+abi|m)$")
list(REMOVE_DUPLICATES cxx_runtime)
foreach(library IN LISTS cxx_runtime)
  set_property(TARGET ranvier_static APPEND PROPERTY
    INTERFACE_LINK_LIBRARIES "$<INSTALL_INTERFACE:$<$<LINK_LANGUAGE:C>:${library}>>")
endforeach()

install(TARGETS ranvier ranvier_static EXPORT ranvier-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ranvier TYPE INCLUDE)
if(RANVIER_BUILD_TOOLS)
  install(TARGETS ranvier_cli)
endif()

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ranvier)
install(EXPORT ranvier-targets NAMESPACE ranvier:: DESTINATION ${config_dir})
if(TARGET ranvier_mpi)
  install(TARGETS ranvier_mpi EXPORT ranvier-mpi-targets COMPONENT mpi)
  install(EXPORT ranvier-mpi-targets NAMESPACE ranvier:: DESTINATION ${config_dir} COMPONENT mpi)
endif()
write_basic_package_version_file(${PROJECT_BINARY_DIR}/ranvier-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/ranvier-config.cmake ${PROJECT_BINARY_DIR}/ranvier-config-version.cmake
  DESTINATION ${config_dir})

if(IS_ABSOLUTE "${CMAKE_INSTALL_LIBDIR}")
  set(pc_prefix ${CMAKE_INSTALL_PREFIX})
else()
  set(root /)
  cmake_path(RELATIVE_PATH root BASE_DIRECTORY /${CMAKE_INSTALL_LIBDIR}/pkgconfig OUTPUT_VARIABLE way_up)
  set(pc_prefix "\${pcfiledir}/${way_up}")
endif()
foreach(folder LIBDIR INCLUDEDIR)
  set(pc_${folder} "\${prefix}")
  cmake_path(APPEND pc_${folder} ${CMAKE_INSTALL_${folder}})
endforeach()
list(TRANSFORM cxx_runtime PREPEND -l OUTPUT_VARIABLE pc_runtime)
list(JOIN pc_runtime " " pc_runtime)
configure_file(${CMAKE_CURRENT_LIST_DIR}/ranvier.pc.in ${PROJECT_BINARY_DIR}/ranvier.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ranvier.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
