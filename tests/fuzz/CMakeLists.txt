# The fuzzer of C calls; see docs/development.md.

# A sanitizer's runtime takes these counters when libFuzzer is absent, so the libraries still serve Python.
set(counters inline-8bit-counters,pc-table)
if(CMAKE_CXX_FLAGS MATCHES -fsanitize=address)
  foreach(library mpsnn mpsnn_engine)
    target_compile_options(${library} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fsanitize-coverage=${counters}>)
  endforeach()
  # Threads would fight over the counters of the inner loops. Unrolled, with a check at each access, those loops
  # would also take many minutes to optimize.
  file(GLOB loops ${PROJECT_SOURCE_DIR}/engine/cpu/simd/isa_*.cpp)
  set_source_files_properties(${loops} TARGET_DIRECTORY mpsnn_engine
                              PROPERTIES COMPILE_OPTIONS "-fno-sanitize-coverage=${counters};-O0"
                                         SKIP_PRECOMPILE_HEADERS ON)
  # How long a thread spins says nothing of the input.
  set_source_files_properties(${PROJECT_SOURCE_DIR}/engine/base/thread_pool.cpp TARGET_DIRECTORY mpsnn_engine
                              PROPERTIES COMPILE_OPTIONS -fno-sanitize-coverage=${counters})
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(fuzz_calls ${sources})
# -fsanitize=fuzzer would put the C++ library before the sanitizer's, which must come first.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.fuzzer-${CMAKE_SYSTEM_PROCESSOR}.a
                OUTPUT_VARIABLE libfuzzer OUTPUT_STRIP_TRAILING_WHITESPACE)
# The engine is loaded later, and must find libFuzzer's hooks and the failing allocator.
set_target_properties(fuzz_calls PROPERTIES ENABLE_EXPORTS ON)
target_link_libraries(fuzz_calls PRIVATE mpsnn ${libfuzzer} Threads::Threads ${CMAKE_DL_LIBS})

# For the fuzzer of archives to preload.
add_library(failing_allocator SHARED failing_allocator.cpp)
target_link_libraries(failing_allocator PRIVATE ${CMAKE_DL_LIBS})

# A sanitizer calls malloc while it starts, when no instrumented code can run yet.
foreach(target fuzz_calls failing_allocator)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers -fno-sanitize=all -O0
                                           $<$<BOOL:${MPSNN_WERROR}>:-Werror>)
endforeach()
