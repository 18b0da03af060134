# One fuzz target per parser. The `fuzz` preset links them with libFuzzer:
#
#     mkdir corpus && build/fuzz/fuzz_config -max_total_time=60 corpus tests/fuzz/seeds/config
#
# Other builds link replay_main.cpp instead. With either, CTest runs each target on its seeds.
set(CMAKE_UNITY_BUILD OFF)
add_library(gpt2_fuzz_entry OBJECT entry.cpp ../support/temp_directory.cpp ../support/tiny_model.cpp)
target_include_directories(gpt2_fuzz_entry PUBLIC ..)
target_link_libraries(gpt2_fuzz_entry PUBLIC $<TARGET_NAME_IF_EXISTS:gpt2_server> gpt2_internal)
if(GPT2_SANITIZE MATCHES "fuzzer")
  target_link_options(gpt2_fuzz_entry INTERFACE -fsanitize=fuzzer)
else()
  target_sources(gpt2_fuzz_entry PRIVATE replay_main.cpp)
endif()

add_custom_target(gpt2_fuzzers)
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz_*.cpp)
foreach(source ${fuzz_sources})
  cmake_path(GET source STEM target)
  add_executable(${target} ${source})
  target_link_libraries(${target} PRIVATE gpt2_fuzz_entry)
  add_dependencies(gpt2_fuzzers ${target})

  string(REGEX REPLACE "^fuzz_" "" parser ${target})
  file(GLOB seed_paths CONFIGURE_DEPENDS seeds/${parser}/*)
  if(NOT seed_paths)
    message(FATAL_ERROR "${target} has no seeds in tests/fuzz/seeds/${parser}")
  endif()
  add_test(NAME fuzz/${parser} COMMAND ${target} ${seed_paths})
  set_tests_properties(fuzz/${parser} PROPERTIES LABELS offline)
endforeach()
