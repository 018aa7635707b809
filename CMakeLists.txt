cmake_minimum_required(VERSION 3.22)
project(kvmsbx VERSION 0.1.0 LANGUAGES C CXX ASM)

option(KVMSBX_TESTS "Build the tests" ON)
set(KVMSBX_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_C_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

add_compile_options(-Wall -Wextra -Werror -Wno-missing-field-initializers -Wthread-safety
                    -fstack-protector-strong -ffunction-sections -fdata-sections)
add_link_options(-fuse-ld=lld -Wl,--gc-sections,-z,relro,-z,now)
if(KVMSBX_SANITIZE)
  add_compile_options(-fsanitize=${KVMSBX_SANITIZE} -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${KVMSBX_SANITIZE})
endif()
include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${PROJECT_BINARY_DIR})

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl REQUIRED)

foreach(folder base proto policy vcpu daemon/linux daemon/monitor daemon/supervisor daemon/server
               client)
  add_subdirectory(${folder})
endforeach()

if(KVMSBX_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
