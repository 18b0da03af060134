set(CMAKE_UNITY_BUILD OFF) # Test files reuse file-local names.

option(GPT2_BUILD_FUZZERS "Build the fuzz targets: with libFuzzer under Clang, otherwise only to replay the seeds" OFF)
set(GPT2_TEST_FILTER "." CACHE STRING "Build only the test files whose path under tests/ matches this regex")
if(GPT2_BUILD_FUZZERS)
  add_subdirectory(fuzz)
endif()

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
file(GLOB support_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} support/*.cpp reference/*.cpp
     cli/*.cpp)
list(FILTER test_sources INCLUDE REGEX "${GPT2_TEST_FILTER}")
list(FILTER support_sources EXCLUDE REGEX "_test\\.cpp$")
if(NOT TARGET gpt2_cli)
  list(FILTER test_sources EXCLUDE REGEX "^(cli|commands)/|_cli_test")
  list(FILTER support_sources EXCLUDE REGEX "^cli/")
endif()
if(NOT TARGET gpt2_hub)
  list(FILTER test_sources EXCLUDE REGEX "^hub/")
endif()

add_executable(gpt2_tests ${test_sources} ${support_sources})
target_include_directories(gpt2_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(gpt2_tests PRIVATE GPT2_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
target_precompile_headers(gpt2_tests PRIVATE support/catch.hpp <fmt/format.h> <nlohmann/json.hpp> <ranges> <thread>)
target_link_libraries(gpt2_tests PRIVATE $<TARGET_NAME_IF_EXISTS:gpt2_commands> gpt2_internal)
# The tests take far longer to compile than to run. The library keeps its optimization level.
target_compile_options(gpt2_tests PRIVATE -O0)
if(TARGET gpt2_cli)
  add_dependencies(gpt2_tests gpt2_cli)
  target_compile_definitions(gpt2_tests PRIVATE GPT2_BINARY="$<TARGET_FILE:gpt2_cli>")
endif()

if(TARGET Catch2::Catch2WithMain)
  target_link_libraries(gpt2_tests PRIVATE Catch2::Catch2WithMain)
else() # Some Catch2 2 packages are header-only.
  set(main_source ${CMAKE_CURRENT_BINARY_DIR}/main.cpp)
  file(CONFIGURE OUTPUT ${main_source} CONTENT "#define CATCH_CONFIG_MAIN\n#include <catch2/catch.hpp>\n")
  set_source_files_properties(${main_source} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
  target_sources(gpt2_tests PRIVATE ${main_source})
  target_link_libraries(gpt2_tests PRIVATE Catch2::Catch2)
endif()

# One CTest test per file, so that `ctest -j` runs them in parallel. A file may contain only [real] test cases.
if(Catch2_VERSION VERSION_GREATER_EQUAL 3)
  set(catch_options --allow-running-no-tests)
endif()
foreach(source ${test_sources})
  cmake_path(GET source STEM stem)
  cmake_path(REMOVE_EXTENSION source OUTPUT_VARIABLE name)
  add_test(NAME ${name} COMMAND gpt2_tests --filenames-as-tags ${catch_options} "[#${stem}]~[real]")
  set_tests_properties(${name} PROPERTIES LABELS offline)
endforeach()

add_test(NAME real_model COMMAND gpt2_tests "[real]")
# A summary with a failure ends in "failed", so a skip cannot hide one. COST starts the longest tests first.
set_tests_properties(real_model PROPERTIES COST 100 SKIP_REGULAR_EXPRESSION
                                           "SKIPPED.*(passed|skipped|none -|cases?\\))\n*$")

if(TARGET gpt2_cli)
  add_test(NAME package COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/package_test.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(package PROPERTIES COST 90 SKIP_RETURN_CODE 77)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    add_test(NAME old_cpu COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/old_cpu_test.sh $<TARGET_FILE:gpt2_cli>)
    set_tests_properties(old_cpu PROPERTIES COST 80 SKIP_RETURN_CODE 77)
  endif()
endif()
