# Code that runs inside the guest is built apart from the project's flags: it has no C library, no
# sanitizer, and may not touch vector registers.
set(guest ${CMAKE_CURRENT_SOURCE_DIR}/guest)
set(guest_flags -O2 -Wall -Wextra -Werror -fPIC -fvisibility=hidden -fno-stack-protector
                -fno-exceptions -fno-rtti -fno-jump-tables -fno-builtin -mno-sse -mno-mmx
                -fcf-protection=none)
file(GLOB stub_sources CONFIGURE_DEPENDS guest/entry.S guest/stub*.cc)
add_library(kvmsbx_stub OBJECT ${stub_sources})
add_library(kvmsbx_vdso OBJECT guest/vdso.cc)
set_target_properties(kvmsbx_stub kvmsbx_vdso PROPERTIES COMPILE_OPTIONS "${guest_flags}")

add_custom_command(
  OUTPUT stub.bin
  COMMAND ld.lld -T ${guest}/stub.ld --oformat binary -o stub.bin $<TARGET_OBJECTS:kvmsbx_stub>
  DEPENDS kvmsbx_stub $<TARGET_OBJECTS:kvmsbx_stub> ${guest}/stub.ld
  COMMAND_EXPAND_LISTS)
add_custom_command(
  OUTPUT vdso.so
  COMMAND ld.lld -shared -s -soname linux-vdso.so.1 --hash-style=both --eh-frame-hdr -z defs
          -z max-page-size=4096 -T ${guest}/vdso.ld -o vdso.so $<TARGET_OBJECTS:kvmsbx_vdso>
  DEPENDS kvmsbx_vdso $<TARGET_OBJECTS:kvmsbx_vdso> ${guest}/vdso.ld
  COMMAND_EXPAND_LISTS)
set_source_files_properties(
  images.S PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR} OBJECT_DEPENDS
                      "${CMAKE_CURRENT_BINARY_DIR}/stub.bin;${CMAKE_CURRENT_BINARY_DIR}/vdso.so")

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(kvmsbx_vcpu STATIC ${sources} images.S)
target_link_libraries(kvmsbx_vcpu PUBLIC kvmsbx_base)
