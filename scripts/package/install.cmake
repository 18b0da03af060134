# Install rules for `cmake --install` and CPack.
include(CMakePackageConfigHelpers)

set(config_directory ${CMAKE_INSTALL_LIBDIR}/cmake/gpt2)
install(TARGETS gpt2_core EXPORT gpt2-core)
install(TARGETS gpt2 EXPORT gpt2-full)
if(GPT2_BUILD_HUB)
  install(TARGETS gpt2_hub EXPORT gpt2-full)
endif()
install(DIRECTORY include/gpt2 TYPE INCLUDE)
install(EXPORT gpt2-core NAMESPACE gpt2:: DESTINATION ${config_directory})
install(EXPORT gpt2-full NAMESPACE gpt2:: DESTINATION ${config_directory})
configure_file(${CMAKE_CURRENT_LIST_DIR}/gpt2-config.cmake.in gpt2-config.cmake @ONLY)
write_basic_package_version_file(gpt2-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/gpt2-config.cmake ${PROJECT_BINARY_DIR}/gpt2-config-version.cmake
              third_party/core_libraries.cmake DESTINATION ${config_directory})

if(GPT2_BUILD_CLI)
  install(TARGETS gpt2_cli)
  install(FILES ${CMAKE_CURRENT_LIST_DIR}/completion.bash RENAME gpt2
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  install(FILES ${CMAKE_CURRENT_LIST_DIR}/completion.zsh RENAME _gpt2
          DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions)
  install(DIRECTORY docs TYPE DOC)
  install(FILES README.md TYPE DOC)
endif()

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_CONTACT "The gpt2 maintainers")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
include(CPack)
