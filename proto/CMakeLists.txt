# The messages and the channel, with no gRPC. Include a message as "proto/NAME.pb.h".
set(Protobuf_USE_STATIC_LIBS ON)
find_package(Protobuf REQUIRED)

file(GLOB protos CONFIGURE_DEPENDS *.proto)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
foreach(proto ${protos})
  get_filename_component(name ${proto} NAME_WE)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${name})
  list(APPEND messages ${stem}.pb.cc ${stem}.pb.h)
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.pb.h
    COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR} --cpp_out=${PROJECT_BINARY_DIR} ${proto}
    DEPENDS ${proto})
endforeach()
set_source_files_properties(${messages} PROPERTIES COMPILE_OPTIONS "-w;-O1")

# Each executable chooses the static or the shared runtimes of protobuf and abseil.
add_library(kvmsbx_proto STATIC ${messages} ${sources})
target_link_libraries(kvmsbx_proto PUBLIC kvmsbx_base)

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
