//! A stack that the probes recognise is the stack that copying gives, and both are the true one.

use std::collections::BTreeMap;

use regex::Regex;

use crate::support::Lab;
use crate::syscalls::assert_nothing_is_missing;

for_each_recorder!([bpf: BPF] random_programs_get_their_true_stacks, stacks_known_from_other_threads_and_processes_are_true, kernel_stacks_are_the_same_when_recognised);

/// It follows random paths through its steps, and prints each path when it makes the call at its end.
const DRIVER: &str = r#"
#include "common.h"
#include <alloca.h>
#include <dlfcn.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#define FRAME_POINTER __attribute__((optimize("no-omit-frame-pointer")))
typedef void step(void);
extern step *steps[STEPS];
static __thread const char *volatile names[64];
static __thread volatile unsigned long long state, depth, limit;
static void (*library)(void (*)(void));
static const char *library_name;

static inline unsigned long draw(unsigned long n) {
    state = state * 6364136223846793005 + 1442695040888963407;
    return (state >> 33) % n;
}
KEEP void finish(void) {
    flockfile(stdout);
    for (int i = 0; i < depth; i++) fputs(names[i], stdout), putchar(';');
    puts(" 1");
    funlockfile(stdout);
    sink += syscall(SYS_getppid);
}
KEEP void next(void) { (depth >= limit ? finish : steps[draw(STEPS)])(); sink++; }
#define STEP(name, body) KEEP void name(void) { names[depth++] = #name; body; depth--; }
#define USE(memory) asm volatile("" : : "r"(memory) : "memory")
#define FIXED(size) char locals[size]; USE(locals); next()
#define VARYING(unit) USE(alloca(unit * (1 + draw(3)))); next()
#define ALIGNED(size) _Alignas(64) char locals[size]; USE(locals); next()
#define SCRIBBLES(size) char locals[size]; memset(locals, state, size); USE(locals); next()
#define SIGNALS(number) raise(number)
#define CALLS_LIBRARY(unused) names[depth++] = library_name; library(next); depth--
static void handler(int number) { next(); sink++; }
static void prepare_signals(void) {
    sigaltstack(&(stack_t){.ss_sp = malloc(4 << 20), .ss_size = 4 << 20}, 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_NODEFER}, 0);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_NODEFER | SA_ONSTACK}, 0);
}
"#;

/// One thread that comes back to the same paths again and again.
pub const ONE_THREAD: &str = r#"
int main(void) {
    prepare_signals();
    for (int round = 0; round < 12; round++) {
        /* The two libraries take turns at one address. */
        void *handle = dlopen(round / 2 % 2 ? "./odd.so" : "./even.so", RTLD_NOW);
        library = dlsym(handle, library_name = round / 2 % 2 ? "step_odd" : "step_even");
        /* Paths repeat, with pauses in which the recorder can tell the probes of them. */
        for (int i = 0; i < 400; i++) {
            state = SEED * 1000 + (i * 7 + round) % 50, draw(1);
            limit = 1 + draw(6);
            next();
            if (i % 50 == 49) usleep(5000);
        }
        usleep(round ? 0 : 150000);
        dlclose(handle);
    }
}
"#;

/// Many short processes and threads take the same paths, each only a few times. The program runs itself again with
/// `exec`, so that all is mapped elsewhere, and loads one of three libraries at an address that varies.
pub const CROWD: &str = r#"
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
KEEP void *walk(void *unused) {
    prepare_signals();
    for (int i = 0; i < 40; i++) state = SEED * 1000 + i, draw(1), limit = 1 + draw(5), next();
    return unused;
}
int main(int argc, char **argv) {
    int life = arg(argc, argv, 1, 0);
    for (int round = 0; round < 3; round++) {
        state = SEED * 100 + life * 3 + round, draw(1);
        if (draw(2)) mmap(0, (1 + draw(9)) << 12, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        int which = draw(3);
        void *handle = dlopen((char *[]){"./even.so", "./odd.so", "./wide.so"}[which], RTLD_NOW);
        library = dlsym(handle, library_name = (char *[]){"step_even", "step_odd", "step_wide"}[which]);
        if (!fork()) return walk(0), 0;
        wait(0);
        pthread_t threads[2];
        for (int i = 0; i < 2; i++) pthread_create(&threads[i], 0, walk, 0);
        walk(0);
        for (int i = 0; i < 2; i++) pthread_join(threads[i], 0);
        fflush(stdout);
        dlclose(handle);
        /* The recorder tells the probes of the first stacks meanwhile. */
        usleep(life ? 0 : 120000);
    }
    char following[16];
    sprintf(following, "%d", life + 1);
    if (life < 12) execl(argv[0], argv[0], following, NULL);
}
"#;

pub fn random_program(seed: u64, main: &str) -> String {
    const KINDS: [&str; 8] =
        ["FIXED", "FIXED", "VARYING", "VARYING", "ALIGNED", "SCRIBBLES", "SIGNALS", "CALLS_LIBRARY"];
    const STEPS: usize = 12;
    let mut state = seed;
    let mut draw = |count: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % count
    };
    let mut source = format!("#define SEED {seed}\n#define STEPS {STEPS}\n{DRIVER}{main}");
    for index in 0..STEPS {
        let kind = KINDS[if index < KINDS.len() { index } else { draw(KINDS.len()) }];
        // Few sizes, so that different paths often end at the same stack pointer.
        let argument = if kind == "SIGNALS" { [10, 12][draw(2)] } else { [16, 16, 32, 48, 1024, 20_000][draw(6)] };
        let attribute = ["", "FRAME_POINTER"][draw(2)];
        source += &format!("{attribute} STEP(step_{index}, {kind}({argument}))\n");
    }
    source + &format!("step *steps[] = {{{}}};\n", Vec::from_iter((0..STEPS).map(|i| format!("step_{i}"))).join(","))
}

fn totals<K: Ord>(rows: impl IntoIterator<Item = (K, u64)>) -> BTreeMap<K, u64> {
    let mut totals = BTreeMap::new();
    rows.into_iter().for_each(|(key, count)| *totals.entry(key).or_default() += count);
    totals
}

/// The libraries' code is laid out alike, so their return addresses agree. Only the frame of `wide` is another size.
pub fn compile_libraries(lab: &Lab, flags: &[&str]) {
    for (name, frame) in [("even", 16), ("odd", 16), ("wide", 48)] {
        let source = format!(
            "volatile int calls;
            __attribute__((noipa)) static void inner(void (*next)(void)) {{
                char locals[{frame}];
                asm volatile(\"\" : : \"r\"(locals) : \"memory\");
                next(); calls++;
            }}
            void step_{name}(void (*next)(void)) {{ inner(next); calls++; }}"
        );
        lab.compile(&format!("{name}.so"), &source, &[&["-shared", "-fPIC"], flags].concat());
    }
}

/// The stacks of a random program's recording, which must be the paths that it has printed.
pub fn true_stacks(lab: &Lab, printed: &str, roots: &str) -> BTreeMap<String, u64> {
    let step = Regex::new(r"step_\w+;").unwrap();
    let path = |(stack, count): &(String, u64)| (String::from_iter(step.find_iter(stack).map(|m| m.as_str())), *count);
    assert_nothing_is_missing(lab);
    let stacks = lab.folded(&["--metric", "syscalls"]).matching("getppid");
    stacks.assert_share(roots, 1.0..=1.0);
    assert_eq!(totals(stacks.stacks.iter().map(path)), totals(crate::support::Folded::parse(printed).stacks));
    totals(stacks.stacks)
}

/// Records the program with known stacks and without, and holds both to the paths that it printed. Returns what the
/// first recording said on its standard error.
pub fn assert_stacks_are_true(
    lab: &Lab,
    seed: u64,
    main: &str,
    frequency: &str,
    roots: &str,
    flags: &[&str],
) -> String {
    let program = lab.compile("random", &random_program(seed, main), flags);
    let [recognised, copied] = [&[][..], &["--copy-stacks"]].map(|option| {
        let options =
            [option, &["-q", "-F", frequency, "--syscalls", "--buffer-size", "256M", "--", &program]].concat();
        let outcome =
            lab.run(&[&["env", "WALLPROF_COUNT_STACKS=1"], &lab.record_words(&options)[..]].concat()).succeeds();
        eprintln!("seed {seed}, {option:?}");
        (true_stacks(lab, &outcome.stdout, roots), outcome.stderr)
    });
    assert_eq!(recognised.0, copied.0, "seed {seed}");
    recognised.1
}

fn random_programs_get_their_true_stacks(lab: &Lab) {
    compile_libraries(lab, &[]);
    lab.run_alone();
    for seed in 1..=4 {
        assert_stacks_are_true(lab, seed, ONE_THREAD, "999", "^random;_start;.*;main;next;", &[]);
    }
}

fn stacks_known_from_other_threads_and_processes_are_true(lab: &Lab) {
    compile_libraries(lab, &[]);
    lab.run_alone();
    let count = Regex::new(r"(\d+) were known from elsewhere").unwrap();
    for seed in 1..=3 {
        // Samples are few, since one that falls while the kernel copies a child's stack page cannot read that page.
        let said = assert_stacks_are_true(
            lab,
            seed,
            CROWD,
            "1",
            "^random[^;]*;(_start;.*;main|.*;start_thread);walk;next;",
            &[],
        );
        let moved = count.captures(&said).unwrap()[1].parse::<u64>();
        // There are 5,760 paths after the first `exec`. Without this, the test could pass by copying them all.
        assert!(moved.unwrap() > 1500, "{said}");
    }
}

/// One call site blocks on a pipe, a socket and an event counter in turn, so only the kernel's frames differ.
const ONE_READ: &str = r#"
#include "common.h"
#include <sys/eventfd.h>
#include <sys/socket.h>
KEEP void on_pipe(int fd) { long n; sink += read(fd, &n, 8); }
KEEP void on_socket(int fd) { long n; sink += read(fd, &n, 8); }
KEEP void on_counter(int fd) { long n; sink += read(fd, &n, 8); }
int main(void) {
    int pipes[2], sockets[2], counter = eventfd(0, EFD_SEMAPHORE);
    if (pipe(pipes) || socketpair(AF_UNIX, SOCK_STREAM, 0, sockets)) return 1;
    if (fork()) for (int i = 0; i < 300; i++) on_pipe(pipes[0]), on_socket(sockets[0]), on_counter(counter);
    else for (int i = 0; i < 900; i++) usleep(500), sink += write((int[]){pipes[1], sockets[1], counter}[i % 3], &(long){1}, 8), i % 3 == 2 && usleep(500);
}
"#;

fn kernel_stacks_are_the_same_when_recognised(lab: &Lab) {
    let program = lab.compile("one_read", ONE_READ, &[]);
    lab.run_alone();
    let [recognised, copied] = [&[][..], &["--copy-stacks"]].map(|option| {
        lab.record(&[option, &["-q", "--", &program]].concat()).succeeds();
        let stacks = lab.folded(&["--metric", "wait"]).matching(";main;on_").without("fault");
        stacks.assert_share(";on_pipe;.*pipe_read|;on_socket;.*unix_stream|;on_counter;.*eventfd_read", 1.0..=1.0);
        Vec::from_iter(totals(stacks.stacks).into_keys())
    });
    assert_eq!(recognised, copied);
}
