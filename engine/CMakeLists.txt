file(GLOB sources CONFIGURE_DEPENDS *.cpp cpu/*.cpp)
add_library(mpsnn_engine SHARED ${sources})
target_include_directories(mpsnn_engine PRIVATE . ../shim/core ../shim/include)
# These let loops with square roots and comparisons vectorize. None of them changes what NaN or infinity does.
target_compile_options(mpsnn_engine PRIVATE -fno-math-errno -fno-trapping-math -ffp-contract=fast)
# Under a sanitizer clang cannot vectorize the loops that ask for it, which is no fault.
target_compile_options(mpsnn_engine PRIVATE $<$<CXX_COMPILER_ID:Clang,AppleClang>:-Wno-pass-failed>)
target_link_libraries(mpsnn_engine PRIVATE mpsnn_warnings Threads::Threads)
mpsnn_export_only(mpsnn_engine mpsnn_engine_table)
install(TARGETS mpsnn_engine LIBRARY DESTINATION pympsnn/lib)
