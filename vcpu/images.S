// The guest stub and the vDSO, as bytes in the monitor.
.macro IMAGE name, file
  .balign 16
  .globl \name\()_start, \name\()_end
\name\()_start:
  .incbin "\file"
\name\()_end:
.endm

.section .rodata
IMAGE kvmsbx_stub, stub.bin
IMAGE kvmsbx_vdso, vdso.so

.section .note.GNU-stack, "", @progbits
