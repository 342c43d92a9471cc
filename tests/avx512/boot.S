// A boot sector: enters 64-bit mode with AVX-512 enabled, copies the SECTORS that follow it on the
// disk to address 1 MiB, and runs the ELF program that they start with.
  .code16
  cli
  cld
  xor %ax, %ax
  mov %ax, %ds
  mov %ax, %es
  mov $2, %al  // address line 20
  out %al, $0x92

  // Page tables at 0x1000 map the first GiB to itself.
  mov $0x1000, %di
  mov $0xC00, %cx
  xor %eax, %eax
  rep stosl
  movl $0x2003, 0x1000
  movl $0x3003, 0x2000
  mov $0x3000, %di
  mov $0x83, %eax
1:mov %eax, (%di)
  add $0x200000, %eax
  add $8, %di
  cmp $0x4000, %di
  jne 1b
  mov $0x1000, %eax
  mov %eax, %cr3

  mov $0x40620, %eax  // PAE, OSFXSR, OSXMMEXCPT and OSXSAVE
  mov %eax, %cr4
  mov $0xC0000080, %ecx  // long mode
  rdmsr
  or $0x100, %eax
  wrmsr
  lgdt table
  mov $0x80000033, %eax  // paging, protection and the floating-point unit
  mov %eax, %cr0
  ljmp $8, $long_mode

  .code64
long_mode:
  xor %ecx, %ecx
  xor %edx, %edx
  mov $0xE7, %eax  // the registers of x87, SSE, AVX and AVX-512
  xsetbv

  // Reads 256 sectors at a time from the first ATA disk.
  mov $0x100000, %edi
  mov $1, %ebx
2:mov $0x1F2, %dx
  xor %eax, %eax
  out %al, %dx
  lea 0xE0000000 - 0x100000000(%rbx), %eax
  .rept 4
  inc %dx
  out %al, %dx
  shr $8, %eax
  .endr
  inc %dx
  mov $0x20, %al
  out %al, %dx
3:mov $0x1F7, %dx
  in %dx, %al
  and $0x88, %al
  cmp $8, %al
  jne 3b
  mov $0x1F0, %dx
  mov $128, %ecx
  rep insl
  inc %ebx
  cmp $1, %bl
  jne 3b
  cmp $SECTORS, %ebx
  jbe 2b

  mov $0x400000, %esp
  call *0x100018

descriptors:
  .quad 0, 0x00209A0000000000
table:
  .word 15
  .long descriptors
  .org 510
  .word 0xAA55
