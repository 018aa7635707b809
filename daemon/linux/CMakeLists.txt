# An object library, because each system call family adds itself to the table when it is loaded.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
pkg_check_modules(libelf REQUIRED libelf)
add_library(kvmsbx_linux OBJECT ${sources})
target_link_libraries(kvmsbx_linux PUBLIC kvmsbx_vcpu kvmsbx_policy_core kvmsbx_static_runtime)
foreach(name ${libelf_STATIC_LIBRARIES})
  find_library(${name}_archive lib${name}.a REQUIRED)
  target_link_libraries(kvmsbx_linux PUBLIC ${${name}_archive})
endforeach()
