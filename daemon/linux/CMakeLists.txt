# An object library, because each system call family adds itself to the table when it is loaded.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
pkg_check_modules(libelf REQUIRED libelf)
add_library(kvmsbx_linux OBJECT ${sources})
target_link_libraries(kvmsbx_linux PUBLIC kvmsbx_base kvmsbx_vcpu kvmsbx_policy libelf.a libz.a
                      absl::status absl::statusor absl::strings absl::str_format
                      absl::synchronization absl::flat_hash_map absl::flat_hash_set)
