# The program that `./build.sh check-threads` runs. It is built for nothing else, so the build is made cheap.
add_executable(mpsnn_threads main.cpp jobs.cpp)
target_link_libraries(mpsnn_threads PRIVATE mpsnn mpsnn_warnings Threads::Threads)
if(NOT APPLE)
  target_link_options(mpsnn_threads PRIVATE -no-pie) # one random address fewer for the sanitizer to trip over
endif()

# The other kernel sets are the same source at other widths, and would take most of the time.
target_compile_definitions(mpsnn_engine PRIVATE MPSNN_BASELINE_ONLY)
set_source_files_properties(../../engine/cpu/isa_avx2.cpp ../../engine/cpu/isa_avx512.cpp
                            TARGET_DIRECTORY mpsnn_engine PROPERTIES HEADER_FILE_ONLY ON)
foreach(target mpsnn mpsnn_engine)
  target_precompile_headers(${target} PRIVATE <algorithm> <atomic> <chrono> <cmath> <condition_variable> <deque>
                            <functional> <map> <memory> <mutex> <optional> <string> <variant> <vector>)
endforeach()
