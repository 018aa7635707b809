// Where the processor enters the stub: on `syscall`, and on an exception.
#include <sys/syscall.h>

#include "vcpu/guest/abi.h"

#define TRAP_FLAG 0x100
#define VECTOR_COMPONENTS 0xe7

.section .header, "ax"
image:
  .long syscall_entry - image
  .long exception_entries - image
  .long copy_start - image
  .long copy_failed - image
  .long return_start - image
  .long return_end - image
  .long context_start - image
  .long context_end - image
  .long rewritten_entry - image
  .long no_slot - image
  .long trial - image

// Saves or loads one word of the slot's Context.
.macro CONTEXT direction, offset, name
  .ifc \direction, save
  mov %\name, SLOT_CONTEXT - SLOT_STATE + 8 * \offset(%rsp)
  .else
  mov SLOT_CONTEXT - SLOT_STATE + 40 + 8 * \offset(%rsp), %\name
  .endif
.endm
.macro PRESERVED direction
  CONTEXT \direction, 1, rbx
  CONTEXT \direction, 7, rbp
  CONTEXT \direction, 12, r12
  CONTEXT \direction, 13, r13
  CONTEXT \direction, 14, r14
  CONTEXT \direction, 15, r15
.endm

.macro PUSH_ARGUMENTS
  push %r9
  push %r8
  push %r10
  push %rdx
  push %rsi
  push %rdi
  push %rax
  push $0                               // CallState::kIdle
.endm

// From the trampoline of a rewritten call. Nothing before `pushfq` changes the flags.
rewritten_entry:
  rdgsbase %rcx
  rorx $SLOTS_SHIFT, %rcx, %rcx
  lea -SLOTS_TAG(%rcx), %ecx
  jrcxz 1f
no_slot:
  ud2
1:
  rdgsbase %rcx
  mov %rsp, SLOT_RSP(%rcx)
  lea SLOT_FRAME_END - 8(%rcx), %rsp
  pushfq
  push %r11
  PUSH_ARGUMENTS
  xor %esi, %esi
  jmp handle

// LSTAR points at the thread's gate, which has saved the program's stack pointer in the slot and
// pointed %rsp at the end of the Frame. The program's own stack is never touched.
  .balign 64
  .globl syscall_entry
syscall_entry:
  mov %r11, -16(%rsp)
  mov %rcx, -24(%rsp)
  lea -24(%rsp), %rsp
  PUSH_ARGUMENTS
  mov $1, %esi
  // Hardware arrives in ring 0. PVM stays in ring 3, where `sysretq` would fault.
  mov %cs, %eax
  test $3, %al
  jnz handle
  lea handle(%rip), %rcx
  mov $0x202, %r11d
  sysretq
handle:
  cld
  lea -SLOT_STATE(%rsp), %rdi
  call HandleCall
  cmp $STUB_UNFINISHED, %eax
  je leave
  ja post_context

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

trial:
  sub $1, %rbx
  jc leave
  mov $SYS_getpid, %eax
  syscall
  jmp trial

// For calls and signals that read or replace the thread's registers.
post_context:
  PRESERVED save
  rdfsbase %rax
  CONTEXT save, 18, rax
  rdgsbase %rax
  CONTEXT save, 19, rax
  mov $VECTOR_COMPONENTS, %eax
  xor %edx, %edx
  xsave64 SLOT_FPU - SLOT_STATE(%rsp)
  lea -SLOT_STATE(%rsp), %rdi
  call PostWithContext
  test %al, %al
  jz leave
context_start:
  sub $40, %rsp                         // Room for the frame of `iretq`.
  cmpl $0, SLOT_ATTENTION - SLOT_STATE + 40(%rsp)
  jne leave
  mov $VECTOR_COMPONENTS, %eax
  xor %edx, %edx
  xrstor64 SLOT_FPU - SLOT_STATE + 40(%rsp)
  CONTEXT load, 18, rax
  wrfsbase %rax
  CONTEXT load, 16, rax
  mov %rax, (%rsp)
  mov %cs, %eax
  mov %rax, 8(%rsp)
  CONTEXT load, 17, rax
  mov %rax, 16(%rsp)
  CONTEXT load, 6, rax
  mov %rax, 24(%rsp)
  mov %ss, %eax
  mov %rax, 32(%rsp)
  PRESERVED load
  CONTEXT load, 0, rax
  CONTEXT load, 2, rcx
  CONTEXT load, 3, rdx
  CONTEXT load, 4, rsi
  CONTEXT load, 5, rdi
  CONTEXT load, 8, r8
  CONTEXT load, 9, r9
  CONTEXT load, 10, r10
  CONTEXT load, 11, r11
  iretq
context_end:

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
