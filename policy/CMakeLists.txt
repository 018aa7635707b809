# kvmsbx_policy_core is linked into static executables, so like kvmsbx_proto it leaves the choice of
# abseil and protobuf runtimes to the executable. kvmsbx_policy adds YAML and the shared runtimes.
find_library(SECCOMP_STATIC libseccomp.a REQUIRED)
pkg_check_modules(POLICY_SHARED REQUIRED IMPORTED_TARGET yaml-cpp protobuf)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(kvmsbx_policy_core STATIC ${sources})
target_link_libraries(kvmsbx_policy_core PUBLIC kvmsbx_proto PRIVATE ${SECCOMP_STATIC})

file(GLOB sources CONFIGURE_DEPENDS text/*.cc)
add_library(kvmsbx_policy STATIC ${sources})
target_link_libraries(kvmsbx_policy PUBLIC kvmsbx_policy_core PkgConfig::POLICY_SHARED
                                           absl::statusor absl::str_format absl::time)
