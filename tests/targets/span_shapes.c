/* Functions that end in every way. Each `timed_` one sleeps for NAP in each call, and main rests for REST afterwards,
 * outside any of them. The numbers of calls are in main. Build it with sibling calls. */
#include "common.h"
#include <pthread.h>
#include <setjmp.h>
#include <sys/wait.h>
#include <ucontext.h>

enum { NAP = 2000, REST = 300000 };
static jmp_buf back;
static ucontext_t outside, inside;

KEEP void nap(void) { usleep(NAP), sink++; }
KEEP __attribute__((cold)) void rare(void) { sink++; }

KEEP int timed_recursion(int depth) { return nap(), depth ? (sink += timed_recursion(depth - 1)) : 0; }
KEEP void timed_tail_call(void) { sink++, nap(); }
KEEP void timed_chain(void) { sink++, timed_tail_call(); }
KEEP void timed_library_tail_call(void) { sink++, usleep(NAP); }
KEEP void timed_pointer_tail_call(void (*next)(void)) { sink++, next(); }
KEEP void timed_long_jump(void) { nap(), longjmp(back, 1); }
KEEP void *timed_thread_exit(void *unused) { nap(), pthread_exit(unused); }
KEEP void timed_in_child(void) { nap(), sink++; }
KEEP void timed_coroutine(void) { swapcontext(&inside, &outside), sink++; }
KEEP void timed_resumer(void) { swapcontext(&outside, &inside), nap(), sink++; }

KEEP int timed_cold_part(int is_rare) {
    nap();
    if (is_rare) {
        rare(), rare();
        return 7;
    }
    return sink;
}

KEEP long timed_switch(int which) {
    nap();
    switch (which) {
    case 0:
        return sink + 3;
    case 1:
        return sink * 5;
    case 2:
        return getpid() + 1;
    case 3:
        return sink ^ 9;
    case 4:
        return sink / 7;
    default:
        return -1;
    }
}

/* The bytes that look like returns are data. The conditional jump is a tail call. */
int timed_with_data(void);
void timed_if_set(long microseconds);
#ifdef __aarch64__
#define RETURN 0xd65f03c0
#define NAP_IN_FRAME "str x30, [sp, -16]!\n.cfi_def_cfa_offset 16\nbl nap\nldr x30, [sp], 16\n.cfi_def_cfa_offset 0\n"
#define READS_DATA "b 2f\n1: .word 0xd65f03c0\n2: ldr w0, 1b\n"
/* A conditional branch does not reach another file, so it goes through code that no table covers. */
#define SLEEPS_IF_SET "cbnz x0, .Lsleep\n"
asm(".text\n.Lsleep: b usleep");
#else
#define RETURN 0xc3c3c3c3
#define NAP_IN_FRAME "push %rbx\n.cfi_adjust_cfa_offset 8\ncall nap\npop %rbx\n.cfi_adjust_cfa_offset -8\n"
#define READS_DATA "jmp 2f\n1: .byte 0xc3, 0xc3, 0xc3, 0xc3\n2: mov 1b(%rip), %eax\n"
#define SLEEPS_IF_SET "test %rdi, %rdi\njnz usleep@PLT\n"
#endif
asm(".text\n.type timed_with_data, @function\ntimed_with_data: .cfi_startproc\n" NAP_IN_FRAME READS_DATA
    "ret\n.cfi_endproc\n.size timed_with_data, . - timed_with_data\n"
    ".type timed_if_set, @function\ntimed_if_set: .cfi_startproc\n" SLEEPS_IF_SET NAP_IN_FRAME
    "ret\n.cfi_endproc\n.size timed_if_set, . - timed_if_set\n");

int main(void) {
    timed_recursion(4);
    for (int i = 0; i < 3; i++) timed_chain();
    timed_tail_call();
    timed_library_tail_call(), timed_library_tail_call();
    timed_pointer_tail_call(nap);
    timed_if_set(NAP), timed_if_set(0);
    for (int i = 0; i < 6; i++) timed_switch(i), timed_cold_part(i % 2);
    if (timed_with_data() != (int)RETURN) return 1;
    pthread_t thread;
    pthread_create(&thread, NULL, timed_thread_exit, NULL), pthread_join(thread, NULL);
    for (int i = 0; i < 2; i++)
        if (!fork()) timed_in_child(), _exit(0);
    for (int status; wait(&status) > 0;)
        if (status) return 2;
    getcontext(&inside);
    inside.uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, inside.uc_link = &outside;
    makecontext(&inside, timed_coroutine, 0);
    timed_resumer(), timed_resumer();
    if (!setjmp(back)) timed_long_jump();
    usleep(REST);
}
