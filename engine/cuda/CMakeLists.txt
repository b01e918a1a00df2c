# Builds the CUDA device. With MPSNN_CUDA=STANDIN, the kernels compile as C++ and tests/fakes/cuda replaces native/.
file(GLOB host CONFIGURE_DEPENDS *.cpp runtime/*.cpp)
file(GLOB kernels CONFIGURE_DEPENDS gemm/*.cu conv/*.cu rnn/*.cu ops/*.cu)
if(MPSNN_CUDA STREQUAL STANDIN)
  set(native ${PROJECT_SOURCE_DIR}/tests/fakes/cuda)
else()
  set(native ${CMAKE_CURRENT_SOURCE_DIR}/native)
endif()
file(GLOB native_sources CONFIGURE_DEPENDS ${native}/*.cpp ${native}/*.cu)
add_library(mpsnn_cuda OBJECT ${host} ${kernels} ${native_sources})
set_target_properties(mpsnn_cuda PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
                                            CUDA_VISIBILITY_PRESET hidden CUDA_STANDARD 17)
target_include_directories(mpsnn_cuda PRIVATE ${includes} ${native})
target_compile_options(mpsnn_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;$<$<BOOL:${MPSNN_WERROR}>:-Werror>>")

if(MPSNN_CUDA STREQUAL STANDIN)
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
  target_compile_options(mpsnn_cuda PRIVATE ${floats} -O1 -Wno-unknown-pragmas -fno-strict-aliasing)
  return()
endif()

list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "[^0-9].*" "" OUTPUT_VARIABLE capabilities)
list(SORT capabilities COMPARE NATURAL)
list(GET capabilities 0 oldest)
target_compile_definitions(mpsnn_cuda PRIVATE MPSNN_MIN_COMPUTE_CAPABILITY=${oldest}+0)
# Denormals are flushed, as on the CPU and on Apple's GPUs.
set(for_nvcc --extended-lambda --expt-relaxed-constexpr -ftz=true -Xfatbin=-compress-all -Xcompiler=-Wall
             $<$<BOOL:${MPSNN_WERROR}>:-Werror=all-warnings>)
target_compile_options(mpsnn_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${for_nvcc}>")
# The static CUDA runtime loads the driver on its first call, so the engine also loads on a machine without a driver.
find_library(cudart cudart_static HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
target_include_directories(mpsnn_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_libraries(mpsnn_cuda INTERFACE ${cudart} ${CMAKE_DL_LIBS} rt)
