# The CLI and the kernel, loader and model tests, which scripts/cross_check.sh cross-compiles.
cmake_minimum_required(VERSION 3.21)
project(gpt2_cross LANGUAGES CXX)

set(GPT2_BUILD_CLI ON CACHE BOOL "")
add_subdirectory(../.. gpt2)

find_package(Catch2 REQUIRED)
file(GLOB test_sources CONFIGURE_DEPENDS ../kernels/*.cpp ../loader/*.cpp ../model/forward_test.cpp
     ../reference/*.cpp ../support/*.cpp)
list(FILTER test_sources EXCLUDE REGEX "_cli_test\\.cpp$")
add_executable(cross_tests ${test_sources})
cmake_path(GET PROJECT_SOURCE_DIR PARENT_PATH tests_directory)
target_include_directories(cross_tests PRIVATE ${tests_directory})
target_compile_definitions(cross_tests PRIVATE GPT2_TESTS_DIR="${tests_directory}")
target_compile_options(cross_tests PRIVATE -ffp-contract=off)
target_link_libraries(cross_tests PRIVATE gpt2_internal Catch2::Catch2WithMain)

# Header parsing dominates an unoptimized build.
target_precompile_headers(cross_tests PRIVATE <algorithm> <filesystem> <map> <ranges> <thread> ../support/catch.hpp)
