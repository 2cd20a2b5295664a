foreach(check symbols find_package c_project pkg_config subdirectory tarball deb)
  add_test(NAME package_${check}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${check} ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_LIBDIR} ${PROJECT_VERSION})
  # Installing writes a manifest into the build tree, so only one of them can do it at a time.
  set_tests_properties(package_${check} PROPERTIES
    ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER}" RESOURCE_LOCK install SKIP_RETURN_CODE 77)
endforeach()
