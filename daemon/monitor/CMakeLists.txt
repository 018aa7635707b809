add_library(kvmsbx_confinement STATIC confinement.cc seccomp_filter.cc)
target_link_libraries(kvmsbx_confinement PUBLIC kvmsbx_policy_core kvmsbx_static_runtime)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/(confinement|seccomp_filter).cc$")
add_executable(kvmsbx-monitor ${sources})
target_link_libraries(kvmsbx-monitor PRIVATE kvmsbx_linux kvmsbx_confinement kvmsbx_static_program)

if(KVMSBX_TESTS)
  add_executable(hostile-monitor ${PROJECT_SOURCE_DIR}/tests/confinement/hostile_monitor.cc)
  target_link_libraries(hostile-monitor PRIVATE kvmsbx_confinement kvmsbx_static_program)
  set_target_properties(hostile-monitor PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                   ${PROJECT_BINARY_DIR}/tests/programs)
endif()
