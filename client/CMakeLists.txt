# Every `run` pays for the client's start. Loading gRPC's fifty shared libraries takes three times
# as long as all the rest of it, so everything is linked statically.
pkg_check_modules(CLIENT_GRPC REQUIRED grpc++ yaml-cpp)
list(REMOVE_ITEM CLIENT_GRPC_STATIC_LIBRARIES dl m pthread rt)
list(FILTER CLIENT_GRPC_STATIC_LIBRARIES EXCLUDE REGEX "^absl_")
list(TRANSFORM CLIENT_GRPC_STATIC_LIBRARIES REPLACE ".+" "-l:lib\\0.a")

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(kvmsbx_client STATIC ${sources})
target_link_libraries(kvmsbx_client PUBLIC kvmsbx_policy_core ${CLIENT_GRPC_STATIC_LIBRARIES}
                                           kvmsbx_static_runtime)
# The client's time goes to the kernel and to gRPC, so more would only slow the build.
target_compile_options(kvmsbx_client PUBLIC $<$<CONFIG:Release>:-O1>)

file(GLOB sources CONFIGURE_DEPENDS cli/*.cc)
add_executable(kvmsbx-cli ${sources} $<TARGET_OBJECTS:kvmsbx_policy>)
target_link_libraries(kvmsbx-cli PRIVATE kvmsbx_client)
target_compile_definitions(kvmsbx-cli PRIVATE KVMSBX_VERSION="${PROJECT_VERSION}")
if(NOT KVMSBX_SANITIZE)
  target_link_options(kvmsbx-cli PRIVATE -static)
endif()
