/* Logs the chain of a thread's Python frames, before an allocation. ../../python.h defines what is sent.
 *
 * A thread reads only its own frames, which are whole whenever Python may allocate: `tracemalloc` relies on that too.
 */
#define _GNU_SOURCE
#include "allocators.h"
#include "symbols.h"

#define DESCRIBED_CODES 4096
/* Among glibc's flags for cancellation, the one that `pthread_exit` sets too. */
#define GLIBC_IS_EXITING 0x10
#define MEMBER(type, object, offset) (*(const type *)((object) + (offset)))
/* For how many spins `dlclose` waits for the threads that are reading. One may have been left behind by a fork. */
#define LONGEST_SPIN 10000000

/* Our own copy, which the program is unlikely to write over. It is in use while `is_ready`. */
static struct python_layout layout;
static u64 is_ready, is_adopting, has_hooked;
/* The program was started with Python in it, and has yet to ask for its layout. */
static u64 must_ask;
/* A program may link Python and never start it, so only this many allocations look whether it has. */
static int tries_left = 100000;
/* The check of a published layout that may be out of date. */
static u64 doubtful_check;
/* How many threads are reading frames, and how many are in `dlclose`. None begins to read while any is there. */
static u64 readers, closers;
/* The keys of the code objects that have been described, each at its key modulo the length. */
static u64 described[DESCRIBED_CODES];

void wallprof_find_python(const struct link_map *first_object) {
    must_ask = wallprof_find_from(first_object, "PyEval_EvalCode").address != NULL;
    wallprof_python_is_due = must_ask;
}

/* With the answer in hand, Python's very first frames are seen. Returns whether the thread still has its ring. */
OWN static bool ask_for_layout(struct thread *thread) {
    if (!replace(&must_ask, true, false)) return true;
    if (!begin_record(thread, SCRIPT, 1)) return false;
    put(thread, SCRIPT_IS_LINKED), end_record(thread);
    return wallprof_await_handling(thread, true);
}

/* Takes the layout that the recorder has published, unless the program has written over it. */
OWN __attribute__((noinline)) static void adopt_layout(struct program *program, u64 check) {
    if (!replace(&is_adopting, false, true)) return;
    struct shared *shared = wallprof_connection.shared;
    u64 *words = (u64 *)&layout, count = sizeof layout / sizeof(u64), sum = load(program->python_seed);
    if (!load(is_ready)) {
        copy_words(words, (u64 *)&shared->python_layouts[(program - shared->programs) % PYTHON_LAYOUTS], count);
        for (u64 index = 0; index < count; index++) MIX_INTO_KEY(sum, words[index]);
        store(is_ready, (sum | 1) == check);
    }
    store(is_adopting, false);
}

OWN static int holds_runtime(struct dl_phdr_info *object, size_t size, void *unused) {
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++)
        if (segment->p_type == PT_LOAD && layout.runtime - object->dlpi_addr - segment->p_vaddr < segment->p_memsz)
            return true;
    return false;
}

/* The threads that were counted did not come along. */
void wallprof_python_after_fork(void) { readers = closers = is_adopting = 0; }

void wallprof_pause_python(void) {
    __atomic_add_fetch(&closers, 1, __ATOMIC_SEQ_CST);
    for (u64 spins = 0; __atomic_load_n(&readers, __ATOMIC_SEQ_CST) && spins < LONGEST_SPIN; spins++) relax();
}

/* The recorder withdraws its layout at each `dlclose`. If one is still there, it has not heard of ours. */
void wallprof_resume_python(void) {
    if (load(is_ready) && !wallprof_visit_objects(holds_runtime, NULL))
        store(is_ready, false), store(has_hooked, false);
    if (wallprof_thread.program) store(doubtful_check, load(wallprof_thread.program->python_check));
    /* A destructor may have forked. */
    if (load(closers)) __atomic_sub_fetch(&closers, 1, __ATOMIC_SEQ_CST);
}

struct text {
    const u8 *bytes;
    u64 length, width;
};

/* The last `most` bytes of a text. */
OWN static struct text text_at(u64 text, u64 most) {
    u32 state = MEMBER(u32, text, layout.text_state) >> layout.text_state_shift;
    u64 length = state & TEXT_IS_COMPACT ? MEMBER(u64, text, layout.object_length) * (state & TEXT_WIDTH) : 0;
    u64 kept = length < most ? length : most, data = state & TEXT_IS_ASCII ? layout.ascii_data : layout.wide_data;
    return (struct text){(const u8 *)(text + data + length - kept), kept, state & TEXT_WIDTH};
}

OWN static u64 mix_text(u64 key, u64 address) {
    struct text text = text_at(address, LONGEST_CODE_NAME);
    u64 at = 0, rest = text.length;
    for (; at + 8 <= text.length; at += 8) MIX_INTO_KEY(key, *(const u64 *)(text.bytes + at));
    for (; at < text.length; at++) rest = rest << 8 | text.bytes[at];
    return MIX_INTO_KEY(key, rest);
}

/* No two programs have the same founder's cookie, so a forked child describes its code anew. */
ALWAYS_INLINE u64 key_of(struct thread *thread, u64 code) {
    u64 key = wallprof_connection.shared->slots[thread->epoch % SLOTS].cookie * HASH_FACTOR;
    u64 first_line = MEMBER(u32, code, layout.code_first_line);
    u64 serial = layout.code_serial ? MEMBER(u32, code, layout.code_serial) : 0;
    u64 name = MEMBER(u64, code, layout.code_name), file = MEMBER(u64, code, layout.code_file);
    MIX_INTO_KEY(key, code), MIX_INTO_KEY(key, serial << 32 | first_line), MIX_INTO_KEY(key, name);
    MIX_INTO_KEY(key, file), MIX_INTO_KEY(key, MEMBER(u64, code, layout.code_lines));
    MIX_INTO_KEY(key, MEMBER(u64, code, layout.object_length));
    /* Without a serial number, only their names tell some code objects apart, and only their files some modules. */
    if (!serial) key = mix_text(key, name);
    if (!serial && first_line <= 1) key = mix_text(key, file);
    return key | 1;
}

OWN static bool describe(struct thread *thread, u64 key, u64 code) {
    u64 table = MEMBER(u64, code, layout.code_lines), line_bytes = MEMBER(u64, table, layout.object_length);
    struct text parts[] = {
        text_at(MEMBER(u64, code, layout.code_name), LONGEST_CODE_NAME),
        text_at(MEMBER(u64, code, layout.code_file), LONGEST_CODE_FILE),
        {(const u8 *)(table + layout.bytes_data), line_bytes < LONGEST_LINE_TABLE ? line_bytes : LONGEST_LINE_TABLE, 1},
    };
    struct python_code head = {.key = key, .first_line = MEMBER(u32, code, layout.code_first_line)};
    head.version = layout.version, head.name_width = parts[0].width, head.file_width = parts[1].width;
    head.name_bytes = parts[0].length, head.file_bytes = parts[1].length, head.line_bytes = parts[2].length;
    u64 bytes = sizeof head + parts[0].length + parts[1].length + parts[2].length;
    if (!begin_record(thread, SCRIPT, 1 + (bytes + 7) / 8)) return false;
    put(thread, SCRIPT_CODE);
    for (u64 index = 0; index < sizeof head / sizeof(u64); index++) put(thread, ((u64 *)&head)[index]);
    u64 word = 0, filled = 0;
    for (struct text *part = parts; part < parts + 3; part++)
        for (u64 at = 0; at < part->length; at++) {
            word |= (u64)part->bytes[at] << 8 * filled;
            if (++filled == 8) put(thread, word), word = filled = 0;
        }
    if (filled) put(thread, word);
    end_record(thread);
    return true;
}

/* The frame's code object, or zero if the frame only marks an entry. */
ALWAYS_INLINE u64 code_of(u64 frame) {
    bool is_mark = layout.version >= 12 && MEMBER(u8, frame, layout.frame_entry) >= OWNED_BY_EVALUATOR;
    return is_mark ? 0 : MEMBER(u64, frame, layout.frame_code) & ~(u64)REFERENCE_TAGS;
}

ALWAYS_INLINE u32 position_of(u64 frame, u64 code) {
    if (!layout.code_instructions) return MEMBER(u32, frame, layout.frame_position);
    u64 copy = layout.frame_copy ? MEMBER(u32, frame, layout.frame_copy) : 0;
    u64 start =
        copy ? MEMBER(u64, MEMBER(u64, code, layout.code_copies), 8 + 8 * copy) : code + layout.code_instructions;
    return MEMBER(u64, frame, layout.frame_position) - start;
}

/* Some of a chain lies on the native stack. After a `longjmp` out of Python, that part is below the stack pointer. */
ALWAYS_INLINE bool is_dead(struct thread *thread, u64 address) {
    u64 sp = (u64)&address;
    return address >= thread->stack_bottom && address < sp && sp < thread->stack_top;
}

/* Returns whether the thread still has its ring. */
OWN static bool log_chain(struct thread *thread, u64 innermost, u64 base) {
    u64 count = 0, frame = innermost;
    for (; frame && frame != base && count < MOST_LINKS; frame = MEMBER(u64, frame, layout.frame_caller), count++) {
        if (is_dead(thread, frame)) return true;
        u64 code = code_of(frame);
        if (code && MEMBER(u64, code, layout.object_type) != layout.code_type) break;
    }
    if (!begin_record(thread, SCRIPT, 2 + 2 * count)) return false;
    put(thread, SCRIPT_CHAIN), put(thread, frame && frame != base ? CHAIN_CUT : 0);
    bool has_news = false;
    frame = innermost;
    for (u64 index = 0; index < count; frame = MEMBER(u64, frame, layout.frame_caller), index++) {
        u64 code = code_of(frame), key = code ? key_of(thread, code) : 0;
        u64 is_entry = !code || layout.version < 11 || (layout.version == 11 && MEMBER(u8, frame, layout.frame_entry));
        has_news |= key && load(described[key / 2 % DESCRIBED_CODES]) != key;
        put(thread, key), put(thread, (code ? position_of(frame, code) : 0) | is_entry << 32);
    }
    end_record(thread);
    for (frame = innermost; has_news && count; frame = MEMBER(u64, frame, layout.frame_caller), count--) {
        u64 code = code_of(frame), key = code ? key_of(thread, code) : 0;
        if (!key || load(described[key / 2 % DESCRIBED_CODES]) == key) continue;
        if (!describe(thread, key, code)) return false;
        store(described[key / 2 % DESCRIBED_CODES], key);
    }
    return true;
}

/* The answer also vouches for what was read before the question. */
ALWAYS_INLINE bool is_finalizing(void) { return acquire_fence(), ((int (*)(void))layout.is_finalizing)(); }

/* `pthread_exit` unwinds the native stack before it runs destructors, and Python never hears of that. */
ALWAYS_INLINE bool is_exiting(void) {
    u64 block = thread_block();
    return wallprof_glibc_version() && block && MEMBER(u32, block, GLIBC_CANCELLATION_OFFSET) & GLIBC_IS_EXITING;
}

/* The thread's Python state, or zero. The first that is found shows that Python has chosen its allocators. */
OWN static u64 find_own_state(struct thread *thread) {
    /* The loader may allocate for Python's thread-local variables, and that is not the program's doing. */
    thread->in_allocator = true;
    u64 state = is_finalizing() || is_exiting() ? 0 : ((u64(*)(void))layout.find_own_thread)();
    if (state && !load(has_hooked) && replace(&has_hooked, false, true)) wallprof_hook_python_objects(&layout);
    thread->in_allocator = false;
    return state;
}

/* Once Python is finalizing, it frees the states of other threads, though not their frames. So nothing that was read
 * from a state is followed until we have looked again. */
OWN static bool log_own_frames(struct thread *thread, u64 state) {
    u64 frame = MEMBER(u64, state, layout.thread_frame);
    u64 base = layout.thread_base_frame ? MEMBER(u64, state, layout.thread_base_frame) : 0;
    if (is_finalizing() || is_dead(thread, frame)) return true;
    if (layout.cframe_size && frame) frame = MEMBER(u64, frame, layout.cframe_size - 8);
    return !frame || frame == base || is_finalizing() || log_chain(thread, frame, base);
}

/* Returns whether the thread still has its ring. */
ALWAYS_INLINE bool attend(struct thread *thread, const struct caller *caller, bool logs_frames) {
    if (must_ask && !ask_for_layout(thread)) return false;
    u64 check = load(thread->program->python_check);
    /* Asking for the thread's state can call the loader, which must not be entered twice. */
    if (likely(!check && !load(is_ready)) || is_loader(caller->return_address)) return true;
    __atomic_add_fetch(&readers, 1, __ATOMIC_SEQ_CST);
    bool may_read = !__atomic_load_n(&closers, __ATOMIC_SEQ_CST);
    if (may_read && !load(is_ready) && check == load(thread->program->python_check) && check != load(doubtful_check))
        adopt_layout(thread->program, check);
    u64 state = may_read && load(is_ready) ? find_own_state(thread) : 0;
    bool has_ring = !state || !logs_frames || log_own_frames(thread, state);
    __atomic_sub_fetch(&readers, 1, __ATOMIC_RELEASE);
    return has_ring;
}

bool wallprof_log_python(struct thread *thread, const struct caller *caller) { return attend(thread, caller, true); }

void wallprof_await_python(const struct caller *caller) {
    struct thread *thread = begin_writing();
    if (!thread) return;
    bool is_unknown = !attend(thread, caller, false) || (!load(is_ready) && !load(thread->program->python_check));
    end_writing(thread);
    if (is_unknown || load(has_hooked) || __atomic_sub_fetch(&tries_left, 1, __ATOMIC_RELAXED) <= 0)
        store(wallprof_python_is_due, false), wallprof_open_shortcuts();
}
