# The program through which `python -m pympsnn conform` calls Apple's classes directly.
file(GLOB probe_sources CONFIGURE_DEPENDS *.m)
add_executable(mpsnn_probe ${probe_sources})
target_link_libraries(mpsnn_probe PRIVATE mpsnn_warnings)
mpsnn_link_metal(mpsnn_probe)
install(TARGETS mpsnn_probe RUNTIME DESTINATION pympsnn/lib)
