file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/main.cc$")
add_library(kvmsbx_supervisor STATIC ${sources})
target_link_libraries(kvmsbx_supervisor PUBLIC kvmsbx_policy_core kvmsbx_static_runtime)

add_executable(kvmsbx-supervisor main.cc)
target_link_libraries(kvmsbx-supervisor PRIVATE kvmsbx_supervisor kvmsbx_static_program)
