find_package(spdlog REQUIRED)
pkg_check_modules(SERVER_GRPC REQUIRED IMPORTED_TARGET grpc++)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/main.cc$")
add_library(kvmsbx_server STATIC ${sources})
target_link_libraries(kvmsbx_server PUBLIC kvmsbx_policy spdlog::spdlog PkgConfig::SERVER_GRPC
                                           grpc++_reflection)
target_compile_definitions(kvmsbx_server PUBLIC KVMSBX_VERSION="${PROJECT_VERSION}")
# The daemon's time goes to the kernel and to gRPC, so more would only slow the build.
target_compile_options(kvmsbx_server PUBLIC $<$<CONFIG:Release>:-O1>)

add_executable(kvmsbxd main.cc)
target_link_libraries(kvmsbxd PRIVATE kvmsbx_server)
