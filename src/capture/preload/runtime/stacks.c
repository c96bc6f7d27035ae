/* Logs an allocation with its stack.
 *
 * A stack goes to the recorder as a copy until the recorder has published a rule for each of its return addresses.
 * From then on we follow those rules, and send only the frames that differ from the thread's last stack. */
#include "client.h"

#define LARGEST_FRAME (8 << 20)
#define CALLER_WORDS (sizeof(struct caller) / sizeof(u64))

ALWAYS_INLINE bool returns_into(const struct file *file, u64 address) {
    return address - file->start - 1 < file->end - file->start;
}

/* `*last` is the file of the frame before, which is usually that of this one too. */
ALWAYS_INLINE u64 rule_key(u64 return_address, u64 layout, const struct file **last) {
    const struct file *file = *last;
    if (!file || !returns_into(file, return_address)) {
        u64 count = __atomic_load_n(&wallprof_connection.file_count, __ATOMIC_RELAXED);
        for (file = wallprof_connection.files; count > 1; count -= count / 2)
            file += file[count / 2].start < return_address ? count / 2 : 0;
        if (!count || !returns_into(file, return_address)) return return_address + layout;
        *last = file;
    }
    return file->key + (return_address - file->start);
}

/* Where the caller's frame pointer is: in this frame if the rule says that it is saved there, or else unchanged. */
ALWAYS_INLINE const u64 *saved_bp(u64 rule, u64 frame_top, const u64 *otherwise) {
    u64 distance = saved_bp_distance(rule);
    return distance ? (const u64 *)(frame_top - distance) : otherwise;
}

/* Zero if the outer `count` frames are still on the stack, else how many are left once one is found changed. */
ALWAYS_INLINE u64 find_change(const struct frame *frames, u64 count, const u64 *bp) {
    for (; count > 1; count--) {
        const struct frame *frame = &frames[count - 1], *outer = frame - 1;
        if (frame->bp && frame->bp != *bp) return count;
        if (return_address_in(frame->rule, outer->sp) != outer->return_address) return count - 1;
        bp = saved_bp(frame->rule, outer->sp, bp);
    }
    return 0;
}

/* Returns how many outer frames are as last time, or -1 for lack of a rule. New frames go to the end of the thread's
 * array, innermost last, and `*first` is the outermost. `top` is zero on a stack that is not the thread's own. */
ALWAYS_INLINE int64_t walk(struct thread *thread, const struct caller *caller, u64 top, u64 *first) {
    struct frame *frames = thread->frames;
    u64 layout = load(thread->program->layout), sp = (u64)(caller + 1), address = caller->return_address;
    if (thread->frames_layout != layout) {
        thread->frames_layout = layout, thread->frame_count = 0;
        if (load(thread->program->ignores_files)) store(wallprof_connection.file_count, 0);
    }
    const struct file *file = NULL;
    u64 known = thread->frame_count, next = DEEPEST_WALK;
    const u64 *bp = &caller->bp;
    for (;;) {
        while (known && frames[known - 1].sp < sp) known--;
        if (known && frames[known - 1].sp == sp && frames[known - 1].return_address == address) {
            u64 changed = find_change(frames, known, bp);
            if (!changed) return *first = next, known;
            known = changed - 1;
        }
        u64 rule = address ? find_rule(rule_key(address, layout, &file)) : ROOT, kind = rule & 0xff;
        if (kind == NO_RULE || next == 0 || (kind == GUESS_FROM_BP && !top)) return -1;
        if (next == thread->frame_count) known = thread->frame_count = 0;
        struct frame *frame = &frames[--next];
        *frame = (struct frame){sp, address, kind >= FROM_BP ? *bp : 0, rule};
        if (kind < FROM_SP) return *first = next, 0;
        u64 frame_top = (kind == FROM_SP ? sp : frame->bp) + (rule >> RULE_SIZE_SHIFT);
        if (frame_top <= sp || frame_top - sp > LARGEST_FRAME || (top && frame_top > top)) return -1;
        if ((saved_field(rule) & ~ONLY_RETURN_ADDRESS) > frame_top - sp) return -1;
        bp = saved_bp(rule, frame_top, bp), address = return_address_in(rule, frame_top), sp = frame_top;
    }
}

/* On a stack whose end we do not know only the current page is safe to read. Whenever the copy falls short, we hold
 * still while the recorder reads the rest. */
OWN __attribute__((noinline)) static void log_copy(struct thread *thread, u64 address, u64 size,
                                                   const struct caller *caller, u64 top) {
    u64 sp = (u64)(caller + 1), words = ((top ? top : (sp + SMALLEST_PAGE - 1) & -SMALLEST_PAGE) - sp) / sizeof(u64);
    bool is_whole = top && words <= thread->ring_words / 2;
    if (top && !is_whole) words = thread->ring_words / 16;
    if (!is_whole && recorder_is_stalled()) return wallprof_count_lost();
    if (!begin_record(thread, ALLOCATED_WITH_COPY, 3 + CALLER_WORDS + words)) return;
    put(thread, address), put(thread, size), put(thread, sp);
    words += CALLER_WORDS;
    u64 start = thread->head & (thread->ring_words - 1), before_end = thread->ring_words - start;
    if (before_end > words) before_end = words;
    copy_words(thread->ring + start, (const u64 *)caller, before_end);
    copy_words(thread->ring, (const u64 *)caller + before_end, words - before_end);
    thread->head += words;
    end_record(thread);
    struct slot *slot = thread->slot;
    if (is_whole || wallprof_await_handling(thread, true)) return;
    /* The recorder must not see the stack change before it can see this. */
    store(slot->left_early, thread->ticket), release_fence();
}

void wallprof_log_allocation(struct thread *thread, u64 address, u64 size, const struct caller *caller) {
    if (wallprof_log_python && !wallprof_log_python(thread, caller)) return;
    u64 sp = (u64)(caller + 1), first;
    u64 top = sp > thread->stack_bottom && sp < thread->stack_top ? thread->stack_top : 0;
    int64_t same = walk(thread, caller, top, &first);
    if (same < 0) return log_copy(thread, address, size, caller, top);
    struct frame *frames = thread->frames;
    bool is_truncated = !same && (frames[first].rule & 0xff) == DEAD_END;
    if (!begin_record(thread, is_truncated ? ALLOCATED_AT_DEAD_END : ALLOCATED, 3 + DEEPEST_WALK - first)) return;
    put(thread, address), put(thread, size), put(thread, same);
    for (; first < DEEPEST_WALK; first++) {
        put(thread, frames[first].return_address);
        frames[same++] = frames[first];
    }
    thread->frame_count = same;
    end_record(thread);
}
