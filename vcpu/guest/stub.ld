/* One flat, position-independent, read-only image that begins with its StubHeader. */
ENTRY(syscall_entry)
SECTIONS {
  .text 0 : { KEEP(*(.header)) *(.text*) *(.rodata*) }
  .data : { *(.data*) *(.bss*) *(.got*) }
  /DISCARD/ : { *(.eh_frame*) *(.comment) *(.note*) }
}
ASSERT(SIZEOF(.data) == 0, "the stub may have no writable data")
