add_library(kvmsbx_vcpu INTERFACE)
