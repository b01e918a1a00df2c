# The program that `./build.sh check-threads` runs.
add_executable(mpsnn_threads main.cpp jobs.cpp)
target_link_libraries(mpsnn_threads PRIVATE mpsnn mpsnn_warnings Threads::Threads)
if(NOT APPLE)
  target_link_options(mpsnn_threads PRIVATE -no-pie) # one random address fewer for the sanitizer to trip over
endif()
