# The program through which `python -m pympsnn conform` calls Apple's classes directly.
file(GLOB probe_sources CONFIGURE_DEPENDS *.m)
add_executable(mpsnn_probe ${probe_sources})
target_link_libraries(mpsnn_probe PRIVATE mpsnn_warnings)
if(MPSNN_STANDIN)
  target_link_libraries(mpsnn_probe PRIVATE metal_standin)
  set_target_properties(mpsnn_probe PROPERTIES INSTALL_RPATH ${PROJECT_BINARY_DIR}/lib LINKER_LANGUAGE C)
else()
  target_link_libraries(mpsnn_probe PRIVATE "-framework Foundation" "-framework Metal"
                                            "-framework MetalPerformanceShaders" "-Wl,-needed_framework,CoreGraphics")
endif()
install(TARGETS mpsnn_probe RUNTIME DESTINATION pympsnn/lib)
