add_subdirectory(kernels)

# Embed the HTML, CSS and JavaScript of the reports as string literals.
file(GLOB page_paths CONFIGURE_DEPENDS output/html/assets/*.html output/html/assets/*.css output/html/assets/*.js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_paths})
foreach(path ${page_paths})
  file(READ ${path} text)
  cmake_path(GET path FILENAME name)
  string(APPEND page_files "{\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
configure_file(output/html/assets.hpp.in html_assets.hpp @ONLY)

# gpt2_group_unity_sources(TARGET SOURCE...)
# A unity build compiles each top-level directory of src/ or tests/ as one translation unit.
function(gpt2_group_unity_sources target)
  foreach(source ${ARGN})
    cmake_path(ABSOLUTE_PATH source)
    file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${source})
    string(REGEX REPLACE "^[^/]+/([^/]+).*" "\\1" group ${path})
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
endfunction()

# gpt2_add_library(TARGET STATIC|OBJECT SOURCE...)
function(gpt2_add_library target type)
  add_library(${target} ${type} ${ARGN})
  gpt2_group_unity_sources(${target} ${ARGN})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON OPTIMIZE_DEPENDENCIES ON)
  # fmt's formatter specializations must be declared before any file of the unit instantiates a formatter.
  set_target_properties(${target} PROPERTIES UNITY_BUILD_CODE_BEFORE_INCLUDE "#include <fmt/ranges.h>")
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE $<$<PLATFORM_ID:Linux>:-fno-semantic-interposition>)
  target_include_directories(
    ${target}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
    PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_BINARY_DIR}/src)
  target_link_libraries(${target} PRIVATE Threads::Threads fmt::fmt nlohmann_json::nlohmann_json)
endfunction()

# Cold code compiles in about half the time at -O1. -O0 would slow hot code too, because the linker keeps an arbitrary
# copy of each inline function and template instantiation.
function(gpt2_mark_cold target)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endfunction()

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(FILTER core_sources EXCLUDE REGEX "^(kernels/isa|hub|commands|cli|python|server)/")
# Cold code: the reports, which call fully optimized JSON and table writers, and the parsers of small config files.
set(config_pattern "(config|/added_token_loader|/bos_eos)\\.cpp$")
set(cold_pattern "(_reports?|/benchmark|/provenance)\\.cpp$|${config_pattern}")
set(cold_sources ${core_sources})
list(FILTER cold_sources INCLUDE REGEX "${cold_pattern}")
list(FILTER core_sources EXCLUDE REGEX "${cold_pattern}")
set(core_libraries PkgConfig::utf8proc PkgConfig::xxhash ZLIB::ZLIB gpt2::libcsv)

gpt2_add_library(gpt2_core_cold OBJECT ${cold_sources})
set_source_files_properties(${cold_sources} PROPERTIES UNITY_GROUP reports)
list(FILTER cold_sources INCLUDE REGEX "${config_pattern}")
set_source_files_properties(${cold_sources} PROPERTIES UNITY_GROUP config)
target_link_libraries(gpt2_core_cold PRIVATE ${core_libraries})
gpt2_mark_cold(gpt2_core_cold)

# gpt2::core is everything except find_model, and needs no network library.
gpt2_add_library(gpt2_core STATIC ${core_sources})
# A separate object file, so that scripts/benchmark/replay.cmake can replace it.
set_source_files_properties(util/thread_pool.cpp PROPERTIES UNITY_GROUP thread_pool)
add_library(gpt2::core ALIAS gpt2_core)
set_target_properties(gpt2_core PROPERTIES EXPORT_NAME core)
target_sources(gpt2_core PRIVATE $<TARGET_OBJECTS:gpt2_kernels> $<TARGET_OBJECTS:gpt2_core_cold>)
target_link_libraries(gpt2_core PRIVATE ${core_libraries})

# gpt2::gpt2 is the core and, unless GPT2_BUILD_HUB is off, the Hub client.
add_library(gpt2 INTERFACE)
add_library(gpt2::gpt2 ALIAS gpt2)
target_link_libraries(gpt2 INTERFACE gpt2_core)
if(GPT2_BUILD_HUB)
  file(GLOB_RECURSE hub_sources CONFIGURE_DEPENDS hub/*.cpp)
  gpt2_add_library(gpt2_hub STATIC ${hub_sources})
  add_library(gpt2::hub ALIAS gpt2_hub)
  set_target_properties(gpt2_hub PROPERTIES EXPORT_NAME hub)
  target_compile_definitions(gpt2_hub PRIVATE GPT2_VERSION="${PROJECT_VERSION}")
  target_link_libraries(gpt2_hub PUBLIC gpt2_core PRIVATE CURL::libcurl OpenSSL::Crypto)
  target_link_libraries(gpt2 INTERFACE gpt2_hub)
  gpt2_mark_cold(gpt2_hub)
endif()

# The library with its internal headers, for the front ends and the tests.
add_library(gpt2_internal INTERFACE)
target_include_directories(gpt2_internal INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(gpt2_internal INTERFACE gpt2 fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)

if(GPT2_BUILD_SERVER OR GPT2_BUILD_PYTHON)
  file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS commands/*.cpp)
  gpt2_add_library(gpt2_commands STATIC ${command_sources})
  target_link_libraries(gpt2_commands PUBLIC gpt2_internal)
  gpt2_mark_cold(gpt2_commands)
endif()
if(GPT2_BUILD_SERVER)
  file(GLOB server_sources CONFIGURE_DEPENDS server/*.cpp)
  gpt2_add_library(gpt2_server STATIC ${server_sources})
  target_link_libraries(gpt2_server PUBLIC gpt2_commands gpt2::httplib)
  gpt2_mark_cold(gpt2_server)
endif()
if(GPT2_BUILD_CLI)
  add_subdirectory(cli)
endif()
if(GPT2_BUILD_PYTHON)
  add_subdirectory(python)
endif()
