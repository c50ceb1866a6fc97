# The whole firmware of an emulated PC. It enters long mode, and works through the records on its disk.
#
# A record is a page with three 32-bit words, and then its contents: their number of pages (0 ends the list), their
# address, and a function. A function is called on the contents, between pages that fault, and they are written back.
# At the end of the list it prints a line and stops in the debugger, from which it goes on with a new list.

    .intel_syntax noprefix
    .set ROM, 0xf0000
    .set HEADER, 0x8000
    .set TABLES, 0x100000           # Levels 4, 3 and 2, and then the window's tables.
    .set WINDOW_TABLES, TABLES + 0x3000
    .set STACK, 0x1000000
    .set WINDOW, 0x10000000         # 64 MB of small pages, which are mapped only while in use.
    .set DISK, 0x1f0
    .set READ, 0x20
    .set WRITE, 0x30

    .code16
start:
    lgdt cs:[descriptors - start]
    mov eax, 0x33                   # Protected mode, with a floating-point unit.
    mov cr0, eax
    .byte 0x66, 0xea
    .long ROM + protected - start
    .word 8

    .code32
protected:
    mov eax, 16
    mov ds, eax
    mov es, eax
    mov ss, eax
    mov esp, STACK
    mov dword ptr [TABLES], TABLES + 0x1003
    mov dword ptr [TABLES + 0x1000], TABLES + 0x2003
    mov edi, TABLES + 0x2000
    mov eax, 0x83
1:  mov [edi], eax
    add edi, 8
    add eax, 0x200000
    cmp eax, WINDOW
    jb 1b
    mov eax, WINDOW_TABLES + 3
2:  mov [edi], eax
    add edi, 8
    add eax, 0x1000
    cmp eax, WINDOW_TABLES + 0x20000
    jb 2b
    mov eax, TABLES
    mov cr3, eax
    mov eax, 0x40620                # OSXSAVE, OSXMMEXCPT, OSFXSR and PAE.
    mov cr4, eax
    mov ecx, 0xc0000080
    rdmsr
    or eax, 0x100                   # Long mode.
    wrmsr
    mov eax, 0x80000033             # Paging.
    mov cr0, eax
    .byte 0xea
    .long ROM + long_mode - start
    .word 24

    .code64
long_mode:
    mov eax, 13
    xor ecx, ecx
    cpuid
    and eax, 0xe7                   # Whatever state the CPU has, up to AVX-512's.
    xor ecx, ecx
    xor edx, edx
    xsetbv
list:
    xor ebx, ebx                    # The next sector.
record:
    mov edi, HEADER
    mov r8d, 1
    mov r9b, READ
    call transfer
    mov r8d, [HEADER]
    test r8d, r8d
    jz finish
    mov edi, [HEADER + 4]
    cmp dword ptr [HEADER + 8], 0
    jne 1f
    call transfer
    jmp record
1:  mov r12d, ebx
    mov r10d, 3
    call map
    call transfer
    mov edi, [HEADER + 4]
    mov eax, [HEADER + 8]
    mov ecx, edi                    # The argument and the shadow space suit both conventions.
    sub rsp, 32
    call rax
    add rsp, 32
    mov ebx, r12d
    mov r8d, [HEADER]
    mov esi, [HEADER + 4]
    mov r9b, WRITE
    call transfer
    xor r10d, r10d
    call map
    jmp record

finish:
    lea rsi, [rip + finished]
    mov ecx, 9
    mov dx, 0xe9                    # Bochs's standard output.
    rep outsb
    xchg bx, bx                     # Its breakpoint.
    jmp list

# Gives the record's pages the flags in r10d.
map:
    mov ecx, [HEADER]
    mov eax, [HEADER + 4]
1:  lea edx, [rax - WINDOW]
    shr edx, 12
    lea r11d, [rax + r10]
    mov [WINDOW_TABLES + rdx * 8], r11
    invlpg [rax]
    add eax, 0x1000
    loop 1b
    ret

# Runs the command in r9b on r8d pages from sector ebx, reading to rdi or writing from rsi.
transfer:
    mov dx, DISK + 2
    mov al, 8
    out dx, al
    lea eax, [rbx + 0xe0000000 - 0x100000000]
    .rept 4
    inc dx
    out dx, al
    shr eax, 8
    .endr
    inc dx
    mov al, r9b
    out dx, al
1:  mov dx, DISK + 7
    in al, dx
    and al, 0x88
    cmp al, 8                       # Not busy, and ready for a sector.
    jne 1b
    mov dx, DISK
    mov ecx, 128
    cmp r9b, READ
    jne 2f
    rep insd
2:  rep outsd                       # After a read, the count is 0.
    inc ebx
    test bl, 7
    jnz 1b
    dec r8d
    jnz transfer
    ret

finished:
    .ascii "finished\n"
    .balign 8
segments:
    .quad 0, 0x00cf9b000000ffff, 0x00cf93000000ffff, 0x00af9b000000ffff
descriptors:
    .word 31
    .long ROM + segments - start

    .code16
    .org 0xfff0
    jmp start
    .org 0x10000
