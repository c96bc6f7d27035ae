@ A 32-bit Arm program. It spins and waits in epoll_wait by turns, and exits with 7 unless a wait fails.
    .globl _start
_start:
    mov r0, #0
    ldr r7, =357            @ epoll_create1
    svc #0
    mov r4, r0
    mov r5, #200
    sub sp, sp, #64
1:  lsl r6, r5, #9
2:  subs r6, r6, #1
    bne 2b
    mov r0, r4
    mov r1, sp
    mov r2, #1
    mov r3, #2
    mov r7, #252            @ epoll_wait
    svc #0
    cmp r0, #0
    bne 3f
    subs r5, r5, #1
    bne 1b
    mov r0, #7
3:  mov r7, #1              @ exit
    svc #0
