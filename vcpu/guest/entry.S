// Where the processor enters the stub: on `syscall`, and on an exception.
#include "vcpu/guest/abi.h"

#define TRAP_FLAG 0x100
#define FRAME (SLOT_STATE + 8)

.section .header, "ax"
image:
  .long syscall_entry - image
  .long exception_entries - image
  .long copy_start - image
  .long copy_failed - image
  .long return_start - image
  .long return_end - image

// LSTAR points at the thread's gate, which has saved the program's stack pointer in the slot and
// pointed %rsp at the end of the Frame. The program's own stack is never touched.
  .balign 64
  .globl syscall_entry
syscall_entry:
  mov %r11, -16(%rsp)
  mov %rcx, -24(%rsp)
  lea -24(%rsp), %rsp
  push %r9
  push %r8
  push %r10
  push %rdx
  push %rsi
  push %rdi
  push %rax
  push $0                               // CallState::kIdle
  // Hardware arrives in ring 0. PVM stays in ring 3, where `sysretq` would fault.
  mov %cs, %eax
  test $3, %al
  jnz 1f
  lea 1f(%rip), %rcx
  mov $0x202, %r11d
  sysretq
1:
  cld
  lea -SLOT_STATE(%rsp), %rdi
  call HandleCall
  cmp $STUB_FINISHED, %eax
  jne leave

return_start:
  cmpl $0, SLOT_ATTENTION - SLOT_STATE(%rsp)
  jne leave
  mov 72(%rsp), %r11
  test $TRAP_FLAG, %r11d
  jnz leave
  mov 8(%rsp), %rax
  mov 16(%rsp), %rdi
  mov 24(%rsp), %rsi
  mov 32(%rsp), %rdx
  mov 40(%rsp), %r10
  mov 48(%rsp), %r8
  mov 56(%rsp), %r9
  mov 64(%rsp), %rcx
  push %r11
  popfq
  mov SLOT_RSP - SLOT_STATE(%rsp), %rsp
  jmp *%rcx
return_end:

// The monitor rebuilds the program's registers from the Frame and never comes back here.
leave:
  out %al, $EXIT_PORT
  ud2

// bool CopyWord(uint64_t* to, const uint64_t* from): false if either address faults.
  .globl CopyWord
  .hidden CopyWord
CopyWord:
copy_start:
  mov (%rsi), %rax
  mov %rax, (%rdi)
  mov $1, %eax
  ret
copy_failed:
  xor %eax, %eax
  ret

// Ring 0 may be interpreted, so it does one thing: leave, naming the vector by the port.
  .balign 4
exception_entries:
  .set vector, 0
  .rept 32
  out %al, $FIRST_EXCEPTION_PORT + vector
  ud2
  .set vector, vector + 1
  .endr

.section .note.GNU-stack, "", @progbits
