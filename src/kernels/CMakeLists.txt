# Only these files are compiled for a specific instruction set. dispatch.cpp selects one at run time.
add_library(gpt2_kernels OBJECT isa/portable.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(gpt2_kernels PRIVATE isa/avx2.cpp isa/avx_vnni.cpp isa/avx512.cpp)
  set_source_files_properties(isa/avx2.cpp isa/avx_vnni.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
  set_source_files_properties(isa/avx512.cpp PROPERTIES COMPILE_OPTIONS "-mavx512f;-mavx512bw;-mfma")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  target_sources(gpt2_kernels PRIVATE isa/neon.cpp)
  # GCC's first scheduling pass hoists loads so far that the tile accumulators spill to the stack.
  set_source_files_properties(isa/neon.cpp PROPERTIES COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
endif()
target_include_directories(gpt2_kernels PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
set_target_properties(gpt2_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON INTERPROCEDURAL_OPTIMIZATION OFF
                                              UNITY_BUILD OFF)
# Optimized in every build type. Instrumenting the unrolled tiles is slow, so sanitizer builds use -O1, and a trap in
# place of each call to UndefinedBehaviorSanitizer's handlers.
if(GPT2_SANITIZE)
  target_compile_options(gpt2_kernels PRIVATE -O1 -fsanitize-undefined-trap-on-error)
else()
  target_compile_options(gpt2_kernels PRIVATE -O2)
endif()
# GCC 12's AVX-512 headers trigger false uninitialized-value warnings.
target_compile_options(gpt2_kernels PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized -Wno-maybe-uninitialized>)
