# Unlike an executable's own sources, an object library compiles in parallel with its dependencies under Make.
file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS *.cpp)
gpt2_add_library(gpt2_cli_objects OBJECT ${cli_sources})
target_compile_definitions(gpt2_cli_objects PRIVATE GPT2_VERSION="${PROJECT_VERSION}")
target_link_libraries(gpt2_cli_objects PUBLIC gpt2_server CLI11::CLI11 spdlog::spdlog)
gpt2_mark_cold(gpt2_cli_objects)

add_executable(gpt2_cli)
set_target_properties(gpt2_cli PROPERTIES OUTPUT_NAME gpt2)
target_link_libraries(gpt2_cli PRIVATE gpt2_cli_objects)
