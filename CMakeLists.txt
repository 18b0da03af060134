cmake_minimum_required(VERSION 3.21)
project(
  gpt2
  VERSION 0.2.0
  DESCRIPTION "Fast GPT-2 inference and interpretability on the CPU"
  LANGUAGES CXX)

option(GPT2_BUILD_CLI "Build the gpt2 executable" ${PROJECT_IS_TOP_LEVEL})
option(GPT2_BUILD_HUB "Build find_model, which downloads models (needs curl)" ON)
option(GPT2_BUILD_PYTHON "Build the Python module (needs nanobind)" OFF)
option(GPT2_BUILD_TESTS "Build the tests (needs Catch2)" OFF)
option(GPT2_WERROR "Treat compiler warnings as errors" OFF)
set(GPT2_SANITIZE
    ""
    CACHE STRING "Sanitizers to build with, such as address,undefined")

# The server is part of the executable. Its tests also run without it, under ThreadSanitizer.
if(GPT2_BUILD_CLI OR (GPT2_BUILD_TESTS AND GPT2_BUILD_HUB))
  set(GPT2_BUILD_SERVER ON)
endif()

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Implicit FMA contraction would make results depend on inlining, and so differ between builds.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off -fno-math-errno)
if(GPT2_WERROR)
  add_compile_options(-Werror)
endif()
if(GPT2_SANITIZE)
  add_compile_options(-fsanitize=${GPT2_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${GPT2_SANITIZE})
endif()

include(GNUInstallDirs)
include(third_party/libraries.cmake)
add_subdirectory(src)

if(GPT2_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD) # A wheel has its own layout.
  include(scripts/package/install.cmake)
  if(GPT2_BUILD_CLI)
    include(scripts/benchmark/replay.cmake)
  endif()
endif()
