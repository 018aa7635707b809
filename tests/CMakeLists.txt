find_package(GTest REQUIRED)

# unit/AREA/**.cc becomes the GoogleTest binary AREA_test, linked with the library kvmsbx_AREA.
file(GLOB areas CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unit unit/*)
foreach(area ${areas})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS unit/${area}/*.cc)
  add_executable(${area}_test ${sources})
  target_link_libraries(${area}_test PRIVATE kvmsbx_${area} GTest::gmock GTest::gtest_main)
  target_compile_options(${area}_test PRIVATE -O0)  # Assertion macros are slow to optimise.
  set_target_properties(${area}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY unit)
endforeach()

add_executable(compatibility_page tools/compatibility_page.cc)
target_link_libraries(compatibility_page PRIVATE kvmsbx_linux kvmsbx_static_runtime)
set_target_properties(compatibility_page PROPERTIES RUNTIME_OUTPUT_DIRECTORY tools)

add_executable(cow_trial bench/cow_trial.cc)
target_link_libraries(cow_trial PRIVATE kvmsbx_vcpu kvmsbx_static_runtime)
set_target_properties(cow_trial PROPERTIES RUNTIME_OUTPUT_DIRECTORY bench)

# What follows runs inside sandboxes, so it takes none of the product's hardening or sanitizers.
set_directory_properties(PROPERTIES COMPILE_OPTIONS "" LINK_OPTIONS "")

function(add_guest_program target source)
  get_filename_component(name ${source} NAME_WE)
  get_filename_component(folder ${source} DIRECTORY)
  add_executable(${target} ${source})
  target_compile_options(${target} PRIVATE -O2 -Wall -Werror -D_GNU_SOURCE)
  target_link_libraries(${target} PRIVATE Threads::Threads m)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${folder})
endfunction()

add_guest_program(opcost bench/opcost.c)
add_guest_program(crowded bench/crowded.c)

# guest/NAME.c checks itself and must print the same natively and in a sandbox.
# programs/NAME.c is driven by an end-to-end test.
foreach(folder guest programs)
  add_custom_target(${folder})
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${folder}/*.c)
  foreach(source ${sources})
    get_filename_component(name ${source} NAME_WE)
    add_guest_program(${folder}_${name} ${source})
    add_dependencies(${folder} ${folder}_${name})
  endforeach()
endforeach()
