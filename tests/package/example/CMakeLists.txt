cmake_minimum_required(VERSION 3.21)
project(example CXX)

if(GPT2_URL)
  include(FetchContent)
  FetchContent_Declare(gpt2 GIT_REPOSITORY ${GPT2_URL} GIT_TAG main)
  FetchContent_MakeAvailable(gpt2)
else()
  find_package(gpt2 REQUIRED)
endif()

add_executable(example example.cpp)
target_link_libraries(example PRIVATE gpt2::gpt2)
