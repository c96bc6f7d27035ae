/* Sends the chain of a thread's Python frames, after its native stack. ../../python.h defines what is sent.
 *
 * Only a helper reads the target's memory, and every loop has a bound, so a wild pointer can only cut a chain short. */
#pragma once
#include "output.h"

/* The most thread states and interpreters to look at. */
#define MOST_THREAD_STATES 4096
#define DESCRIBED_CODES 16384
/* How much of the end of a text goes into a key. */
#define KEY_TEXT_WORDS 8

/* The start of a Python object. It has room for a word at any masked offset. */
struct python_object {
    u8 bytes[256 + 8];
};
#define MEMBER(type, object, offset) (*(type *)((object)->bytes + ((offset)&255)))

/* A walk under way. */
struct python_walk {
    u64 salt, flags, count;
    /* The next of each to read. */
    u64 interpreter, thread, frame;
    u64 base_frame;
    /* The last code object, which `code` holds. Recursion repeats it. */
    u64 code_address, code_key;
    /* The bytes for each character of the last text that was copied. */
    u64 text_width;
    struct python_object object, code, text;
    struct head head;
    struct python_code description;
    u8 parts[8192 + LONGEST_LINE_TABLE];
};

/* The layout of each program that has CPython, by a number that a fork keeps and `exec` changes. */
MAP(interpreters, MAP_LRU_HASH, u64, struct python_layout, 4096, 0);
/* The keys of the code objects that have been described, each at its key modulo the length. */
MAP(described_codes, MAP_ARRAY, u32, u64, DESCRIBED_CODES, 0);
MAP(python_walks, MAP_PER_CPU_ARRAY, u32, struct python_walk, SLOT_FIRST_PROBE, 0);

/* A read that fails leaves zeroes. */
INLINE void read_object(struct python_object *object, u64 size, u64 address) {
    read_user(object, ((size - 1) & 255) + 1, address);
}

/* Reads the state at `walk->thread`. Returns whether it is the current thread's, and has frames. */
VERIFIED_ONCE int is_own_state(struct python_layout *layout, struct python_walk *walk) {
    if (!layout || !walk) return false;
    read_object(&walk->object, layout->thread_size, walk->thread);
    if (!is_current_pthread(MEMBER(u64, &walk->object, layout->thread_id))) return false;
    u64 frame = MEMBER(u64, &walk->object, layout->thread_frame);
    if (layout->cframe_size) frame = user_word(frame + layout->cframe_size - 8);
    walk->base_frame = layout->thread_base_frame ? MEMBER(u64, &walk->object, layout->thread_base_frame) : 0;
    walk->frame = frame == walk->base_frame ? 0 : frame;
    return walk->frame != 0;
}

struct python_search {
    struct python_layout *layout;
    struct python_walk *walk;
    struct task *target;
    u64 slot;
};

/* Returns whether the search is over. */
VERIFIED_ONCE int try_next_state(struct python_layout *layout, struct python_walk *walk) {
    if (!layout || !walk) return true;
    if (walk->thread) {
        if (is_own_state(layout, walk)) return true;
        walk->thread = MEMBER(u64, &walk->object, layout->next_thread);
        return false;
    }
    if (!walk->interpreter) return true;
    walk->thread = user_word(walk->interpreter + layout->first_thread);
    walk->interpreter = user_word(walk->interpreter + layout->next_interpreter);
    return false;
}

static long search_step(u32 step, struct python_search *search) {
    return try_next_state(search->layout, search->walk) != 0;
}

/* Copies the last `most` bytes of a text to `parts + at`, and returns how many that were. */
VERIFIED_ONCE int copy_text(struct python_layout *layout, struct python_walk *walk, u64 text, u64 at, u64 most) {
    if (!layout || !walk) return 0;
    read_object(&walk->text, layout->ascii_data, text);
    u32 state = MEMBER(u32, &walk->text, layout->text_state) >> (layout->text_state_shift & 15);
    u64 length = MEMBER(u64, &walk->text, layout->object_length) * (state & TEXT_WIDTH);
    u64 kept = length < most ? length : most;
    walk->text_width = state & TEXT_WIDTH;
    text += (state & TEXT_IS_ASCII ? layout->ascii_data : layout->wide_data) + length - kept;
    opaque(kept);
    if (!(state & TEXT_IS_COMPACT) || kept > LONGEST_CODE_FILE) return 0;
    return read_user(walk->parts + (at & 8191), kept, text) ? 0 : kept;
}

VERIFIED_ONCE int mix_text_into_key(struct python_layout *layout, struct python_walk *walk, u64 text) {
    if (!layout || !walk) return 0;
    u64 *words = (u64 *)walk->parts, key = walk->code_key;
    __builtin_memset(words, 0, 8 * KEY_TEXT_WORDS);
    copy_text(layout, walk, text, 0, 8 * KEY_TEXT_WORDS);
#pragma unroll
    for (u32 index = 0; index < KEY_TEXT_WORDS; index++) MIX_INTO_KEY(key, words[index]);
    walk->code_key = key;
    return 0;
}

/* Sees to it that the recorder knows the key of the last code object. Returns whether it does. */
VERIFIED_ONCE int describe_code(struct python_layout *layout, struct python_walk *walk, struct task *target, u32 slot) {
    u64 *described = walk ? entry_at(&described_codes, (walk->code_key >> 1) % DESCRIBED_CODES) : NULL;
    if (!layout || !walk || !target || !described) return false;
    if (*described == walk->code_key) return true;
    struct python_code *code = &walk->description;
    code->key = walk->code_key, code->version = layout->version;
    code->first_line = MEMBER(u32, &walk->code, layout->code_first_line);
    code->name_bytes = copy_text(layout, walk, MEMBER(u64, &walk->code, layout->code_name), 0, LONGEST_CODE_NAME);
    code->name_width = walk->text_width;
    code->file_bytes =
        copy_text(layout, walk, MEMBER(u64, &walk->code, layout->code_file), code->name_bytes, LONGEST_CODE_FILE);
    code->file_width = walk->text_width;
    u64 table = MEMBER(u64, &walk->code, layout->code_lines), length = user_word(table + layout->object_length);
    u64 at = (code->name_bytes + code->file_bytes) & 8191;
    opaque(length);
    if (length > LONGEST_LINE_TABLE) length = LONGEST_LINE_TABLE;
    code->line_bytes = read_user(walk->parts + at, length, table + layout->bytes_data) ? 0 : length;
    fill_head(&walk->head, target, SCRIPT_CODE, now(), STACK_NONE);
    u64 size = sizeof(walk->head) + sizeof(*code) + at + code->line_bytes;
    u64 most = sizeof(*walk) - offsetof(struct python_walk, head);
    if (!has_room_for_stack(ring_of(slot), size) || !send_at_most(ring_of(slot), target, &walk->head, size, most))
        return false;
    *described = walk->code_key;
    return true;
}

/* Reads the code object at `walk->code_address`, and works out its key. Returns whether it is a code object. */
INLINE bool read_code(struct python_layout *layout, struct python_walk *walk) {
    struct python_object *code = &walk->code;
    read_object(code, layout->code_size, walk->code_address);
    if (MEMBER(u64, code, layout->object_type) != layout->code_type) return false;
    u64 key = walk->salt, first_line = MEMBER(u32, code, layout->code_first_line);
    u64 serial = layout->code_serial ? MEMBER(u32, code, layout->code_serial) : 0;
    MIX_INTO_KEY(key, walk->code_address), MIX_INTO_KEY(key, serial << 32 | first_line);
    MIX_INTO_KEY(key, MEMBER(u64, code, layout->code_name)), MIX_INTO_KEY(key, MEMBER(u64, code, layout->code_file));
    MIX_INTO_KEY(key, MEMBER(u64, code, layout->code_lines));
    MIX_INTO_KEY(key, MEMBER(u64, code, layout->object_length));
    walk->code_key = key;
    /* Without a serial number, only their names tell some code objects apart, and only their files some modules. */
    if (!serial) mix_text_into_key(layout, walk, MEMBER(u64, code, layout->code_name));
    if (!serial && first_line <= 1) mix_text_into_key(layout, walk, MEMBER(u64, code, layout->code_file));
    walk->code_key |= 1;
    return true;
}

INLINE bool has_code(struct python_layout *layout, struct python_walk *walk) {
    return layout->version < 12 || MEMBER(u8, &walk->object, layout->frame_entry) < OWNED_BY_EVALUATOR;
}

enum frame_outcome { UNREADABLE, NO_NEW_CODE, NEW_CODE };

VERIFIED_ONCE int read_frame(struct python_layout *layout, struct python_walk *walk) {
    if (!layout || !walk || read_user(&walk->object, ((layout->frame_size - 1) & 255) + 1, walk->frame))
        return UNREADABLE;
    u64 address = MEMBER(u64, &walk->object, layout->frame_code) & ~REFERENCE_TAGS;
    if (!has_code(layout, walk) || address == walk->code_address) return NO_NEW_CODE;
    walk->code_address = address;
    return read_code(layout, walk) ? NEW_CODE : UNREADABLE;
}

/* Adds the link for the frame that was read to the record in the slot's area. Returns whether the walk is over. */
VERIFIED_ONCE int add_link(struct python_layout *layout, struct python_walk *walk, u32 slot) {
    struct script *record = entry_at(&areas, slot);
    if (!layout || !walk || !record) return true;
    struct python_object *frame = &walk->object;
    u64 entry = MEMBER(u8, frame, layout->frame_entry), code = 0, position = 0, is_entry = true;
    if (has_code(layout, walk)) {
        u64 address = walk->code_address;
        u64 copy = layout->frame_copy ? MEMBER(u32, frame, layout->frame_copy) : 0;
        u64 start = copy ? user_word(MEMBER(u64, &walk->code, layout->code_copies) + 8 + 8 * copy)
                    : layout->code_instructions ? address + layout->code_instructions
                                                : 0;
        code = walk->code_key, position = MEMBER(u64, frame, layout->frame_position) - start;
        is_entry = layout->version < 11 || (layout->version == 11 && entry);
    }
    u64 count = walk->count;
    opaque(count);
    if (count >= MOST_LINKS) return true;
    ((struct python_link *)(record + 1))[count] = (struct python_link){code, position, is_entry};
    walk->count = count + 1;
    u64 caller = MEMBER(u64, frame, layout->frame_caller);
    walk->frame = caller == walk->base_frame ? 0 : caller;
    return !walk->frame;
}

/* Its three steps do not call each other, since nested calls would need more stack than Linux 6.1 allows. */
static long link_step(u32 step, struct python_search *search) {
    int outcome = read_frame(search->layout, search->walk);
    if (outcome == UNREADABLE) return true;
    if (outcome == NEW_CODE && !describe_code(search->layout, search->walk, search->target, search->slot)) return true;
    return add_link(search->layout, search->walk, search->slot) != 0;
}

#define FUTEX_WAIT 0
#define FUTEX_WAIT_BITSET 9

/* The address that the task's system call waits for, or zero. */
INLINE u64 awaited_futex(struct task_struct *task) {
    struct pt_regs *registers = user_registers(task);
    u32 operation = second_argument(registers, FIRST_SYSCALL) & 0x7f;
    bool waits = is_in_futex(registers) && (operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET);
    return waits ? first_argument(registers, FIRST_SYSCALL) : 0;
}

/* Sends the chain of the current thread, if it has one. `native` refers to its native stack. Returns the `stack` by
 * which a record can refer to the two together. It overwrites the slot's area. */
VERIFIED_ONCE int add_python_frames(struct task *target, u32 slot, u32 native) {
    struct task_struct *task = current_task();
    u64 program = task->mm->start_stack ^ task->mm->end_code << 16;
    struct python_layout *layout = map_lookup(&interpreters, &program);
    struct python_walk *walk = layout ? entry_at(&python_walks, slot) : NULL;
    struct script *record = walk ? entry_at(&areas, slot) : NULL;
    if (!target || !layout || !walk || !record) return native;
    struct python_search search = {layout, walk, target, slot};
    walk->salt = program * HASH_FACTOR + target->pid;
    /* No code object has an odd address. */
    walk->count = walk->frame = 0, walk->code_address = 1;
    walk->flags = awaited_futex(task) - layout->runtime < layout->runtime_size ? CHAIN_AWAITS_GIL : 0;
    walk->thread = target->python_thread;
    if (!is_own_state(layout, walk)) {
        walk->thread = 0, walk->interpreter = user_word(layout->runtime + layout->first_interpreter);
        repeat(MOST_THREAD_STATES, search_step, &search, 0);
    }
    if (walk->frame) {
        target->python_thread = walk->thread;
        bool holds_gil = layout->gil_holder ? user_word(layout->runtime + layout->gil_holder) == walk->thread
                                            : MEMBER(u32, &walk->object, layout->thread_status) & THREAD_IS_ATTACHED;
        walk->flags |= holds_gil ? CHAIN_HOLDS_GIL : 0;
        repeat(MOST_LINKS, link_step, &search, 0);
    }
    record->flags = walk->flags | (walk->frame ? CHAIN_CUT : 0), record->slot = slot;
    if (!walk->count && !record->flags) return native;
    fill_head(&record->head, target, SCRIPT, now(), native);
    u64 size = sizeof(*record) + walk->count * sizeof(struct python_link);
    bool is_sent =
        has_room_for_stack(ring_of(slot), size) && send_at_most(ring_of(slot), target, record, size, AREA_SIZE);
    return is_sent ? STACK_FIRST_SLOT + slot : STACK_DROPPED;
}
