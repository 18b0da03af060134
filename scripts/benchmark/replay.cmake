# The CLI with a simulated thread pool, for simulate.py. Its definitions keep util/thread_pool.cpp from being linked.
add_executable(gpt2_replay EXCLUDE_FROM_ALL ${CMAKE_CURRENT_LIST_DIR}/replay_thread_pool.cpp)
target_link_libraries(gpt2_replay PRIVATE gpt2_cli_objects)
set_target_properties(gpt2_replay PROPERTIES UNITY_BUILD OFF)
