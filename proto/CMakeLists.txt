# kvmsbx_proto holds the messages and the channel, and no gRPC. kvmsbx_api holds the services,
# which are the files named *_service.proto. Include either kind as "proto/NAME.pb.h".
set(Protobuf_USE_STATIC_LIBS ON)
find_package(Protobuf REQUIRED)
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET grpc++)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

file(GLOB protos CONFIGURE_DEPENDS *.proto)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
foreach(proto ${protos})
  get_filename_component(name ${proto} NAME_WE)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${name})
  set(outputs ${stem}.pb.cc ${stem}.pb.h)
  set(flags --cpp_out=${PROJECT_BINARY_DIR})
  if(name MATCHES "_service$")
    list(APPEND outputs ${stem}.grpc.pb.cc ${stem}.grpc.pb.h)
    list(APPEND flags --grpc_out=${PROJECT_BINARY_DIR} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN})
    list(APPEND services ${outputs})
  else()
    list(APPEND messages ${outputs})
  endif()
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR} ${flags} ${proto}
    DEPENDS ${proto})
endforeach()
set_source_files_properties(${messages} ${services} PROPERTIES COMPILE_OPTIONS "-w;-O1")

# Each executable links the protobuf runtime itself: protobuf::libprotobuf is the static one, and
# gRPC's shared libraries need the shared one, which kvmsbx_api brings.
add_library(kvmsbx_proto STATIC ${messages} ${sources})
target_link_libraries(kvmsbx_proto PUBLIC kvmsbx_base)

if(services)
  pkg_check_modules(PROTOBUF_SHARED REQUIRED IMPORTED_TARGET protobuf)
  add_library(kvmsbx_api STATIC ${services})
  target_link_libraries(kvmsbx_api PUBLIC kvmsbx_proto PkgConfig::GRPC PkgConfig::PROTOBUF_SHARED)
endif()

# There are a supervisor and a monitor for each sandbox. Linked statically, they start sooner and
# dirty fewer pages. Sanitizers need the dynamic loader.
get_target_property(absl_library absl::base LOCATION)
get_filename_component(absl_directory ${absl_library} DIRECTORY)
file(GLOB absl_archives ${absl_directory}/libabsl_*.a)
list(FILTER absl_archives EXCLUDE REGEX "flags|test|mock")
add_library(kvmsbx_static_runtime INTERFACE)
target_link_libraries(kvmsbx_static_runtime INTERFACE ${Protobuf_LIBRARY} ${absl_archives})

add_library(kvmsbx_static_program INTERFACE)
if(NOT KVMSBX_SANITIZE)
  target_link_options(kvmsbx_static_program INTERFACE -static-pie)
endif()
