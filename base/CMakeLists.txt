add_library(kvmsbx_base INTERFACE)
target_link_libraries(kvmsbx_base INTERFACE Threads::Threads)
