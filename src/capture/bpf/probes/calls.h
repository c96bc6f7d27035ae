/* System calls: the stack and arguments on the way in, the result on the way out. */
#pragma once
#include "files.h"
#include "members.h"
#include "stacks.h"

#define LONGEST_ITEM 4096
#define LONGEST_LISTED_TEXT 512
#define MOST_LISTED_TEXTS 256
#define MOST_ELEMENTS 16
#define ITEMS_END (FILE_RECORD_OFFSET - LONGEST_ITEM - LONGEST_LISTED_TEXT - sizeof(struct item))

MAP(plans, MAP_ARRAY, u32, struct plan, 2 * PLANS_PER_ABI, MAP_MMAPABLE);

/* The last plan of each table serves for all higher numbers. */
INLINE struct plan *plan_for(u32 call) {
    u32 number = call % CALL_COMPAT < PLANS_PER_ABI ? call % CALL_COMPAT : PLANS_PER_ABI - 1;
    return entry_at(&plans, call & CALL_COMPAT ? number + PLANS_PER_ABI : number);
}

struct items {
    u64 values[8];
    /* Where the next one goes in the slot's area. */
    u32 end;
    u32 slot, pointer_size;
};

struct text_list { u64 pointers; u32 slot, pointer_size, start, length, failed; };

static long add_listed_text(u32 index, struct text_list *list) {
    struct area *area = entry_at(&areas, list->slot);
    u64 pointer = 0, position = list->start + list->length;
    list->failed = read_user(&pointer, list->pointer_size == 4 ? 4 : 8, list->pointers + (u64)index * list->pointer_size) != 0;
    opaque(position);
    if (!area || !pointer || list->length >= LONGEST_ITEM || position > FILE_RECORD_OFFSET) return 1;
    long added = read_user_text(area->bytes + position, LONGEST_LISTED_TEXT, pointer);
    list->length += added > 0 ? added : 0, list->failed = added <= 0;
    return added <= 0;
}

struct buffer { u64 length; u16 copied; } __attribute__((packed));
/* `filled` bytes of those still to come have a meaning, and `room` more may be copied. */
struct buffer_list { u64 vectors, count, filled; u32 slot, pointer_size, position, room, most, failed; };

/* Two pointers or sizes. */
INLINE bool read_pair(u64 *pair, u64 address, u32 pointer_size) {
    if (read_user(pair, pointer_size == 4 ? 8 : 16, address)) return false;
    if (pointer_size == 4) pair[1] = pair[0] >> 32, pair[0] = (u32)pair[0];
    return true;
}

static long add_buffer(u32 index, struct buffer_list *list) {
    struct area *area = entry_at(&areas, list->slot);
    if (!area || index >= list->count) return 1;
    u64 vector[2] = {};
    list->failed = true;
    if (!read_pair(vector, list->vectors + 2ul * index * list->pointer_size, list->pointer_size)) return 1;
    u64 size = vector[1] < list->filled ? vector[1] : list->filled, position = list->position;
    list->filled -= size;
    if (size > list->most) size = list->most;
    if (size > list->room) size = list->room;
    opaque(size);
    opaque(position);
    if (size > LONGEST_ITEM || position > FILE_RECORD_OFFSET) return 1;
    struct buffer *buffer = (void *)area->bytes + position;
    *buffer = (struct buffer){vector[1], size};
    if (size && read_user(buffer + 1, size, vector[0])) return 1;
    list->position += sizeof(*buffer) + size, list->room -= size, list->failed = false;
    return 0;
}

/* Returns the length of the item's content, or -1. */
VERIFIED_ONCE int add_buffers(struct items *items, struct read *read) {
    if (!items || !read) return -1;
    u32 start = items->end + sizeof(struct item);
    u64 vectors[2] = {items->values[read->argument & 7], (u32)items->values[read->count_argument & 7]};
    if (read->kind == READ_MESSAGE && !read_pair(vectors, vectors[0] + 2 * items->pointer_size, items->pointer_size)) return -1;
    u64 filled = read->at_return ? items->values[ARGUMENT_RESULT] : -1;
    struct buffer_list list = {vectors[0], vectors[1], filled, items->slot, items->pointer_size, start, LONGEST_ITEM, read->size};
    repeat(MOST_ELEMENTS, add_buffer, &list, 0);
    return list.failed ? -1 : list.position - start;
}

/* Returns false if the memory is not there yet. Probes cannot fault it in, but the call itself will. */
VERIFIED_ONCE int add_item(struct items *items, struct read *read, u32 index, struct task *target) {
    struct area *area = items && read ? entry_at(&areas, items->slot) : NULL;
    if (!area) return true;
    u64 position = items->end, value = items->values[read->argument & 7];
    if (position > ITEMS_END) return true;
    struct item *item = (void *)area->bytes + position;
    long length;
    if (read->kind == READ_DESCRIPTOR) {
        u64 key = file_key(target, current_task(), value, items->slot);
        if (!key) return true;
        __builtin_memcpy(item + 1, &key, sizeof(key));
        length = sizeof(key);
    } else if (!value) {
        return true;
    } else if (read->kind == READ_TEXT) {
        length = read_user_text(item + 1, LONGEST_ITEM, value) - 1;
    } else if (read->kind == READ_TEXT_LIST) {
        struct text_list list = {value, items->slot, items->pointer_size, position + sizeof(*item), 0};
        repeat(MOST_LISTED_TEXTS, add_listed_text, &list, 0);
        length = list.failed ? -1l : list.length;
    } else if (read->kind == READ_VECTORS || read->kind == READ_MESSAGE) {
        length = add_buffers(items, read);
    } else {
        u64 size = read->size, counted = (u64)(u32)items->values[read->count_argument & 7] * read->unit;
        if (read->kind == READ_COUNTED && counted < size) size = counted;
        opaque(size);
        length = size > LONGEST_ITEM || read_user(item + 1, size, value) ? -1 : size;
    }
    if (length < 0) return false;
    *item = (struct item){.read = index, .kind = read->kind, .length = length};
    items->end += (sizeof(*item) + length + 3) & ~3;
    return true;
}

/* Does the reads in the mask, and returns the mask of those that failed. */
VERIFIED_ONCE int add_items(struct items *items, struct plan *plan, u32 mask, struct task *target) {
    if (!plan) return 0;
    u32 failed = 0;
    for (u32 index = 0; index < MAX_READS; index++)
        if (mask >> index & 1) failed |= (~add_item(items, &plan->reads[index], index, target) & 1) << index;
    return failed;
}

VERIFIED_ONCE int send_arguments(struct task *target, struct plan *plan, u32 slot, u64 time) {
    struct enter *enter = entry_at(&areas, slot);
    if (!target || !plan || !enter) return 0;
    struct items items = {.end = sizeof(*enter), .slot = slot, .pointer_size = target->call & CALL_COMPAT ? 4 : 8};
    copy_arguments(items.values, user_registers(current_task()), target->call);
    __builtin_memcpy(enter->arguments, items.values, sizeof(enter->arguments));
    target->unread_items = plan->entry_reads ? add_items(&items, plan, plan->entry_reads, target) : 0;
    fill_head(&enter->head, target, ENTER, time, target->call);
    u64 size = items.end;
    return has_room_for_stack(size) && send(target, enter, size);
}

INLINE bool begin_call(struct task *target, u32 call, u32 slot) {
    struct plan *plan = plan_for(call);
    if (!plan || plan->flags & PLAN_SKIP) return false;
    target->call = call, target->call_switches = 0, target->unread_items = 0, target->in_call = false;
    /* Our own child's `exec` has our stack. And a known stack is looked up when the call returns, by which time any
     * `exec` has changed what it means. */
    bool is_ours = target->phase == DORMANT;
    target->call_stack = is_ours ? STACK_NONE : take_stack(target, slot, !(plan->flags & PLAN_REPLACES_PROGRAM));
    u64 time = now();
    if (plan->arguments) send_arguments(target, plan, slot, time);
    /* The call's duration leaves out as much of our own work as it can. */
    target->call_entered = time, target->call_start = plan->entry_reads ? now() : time;
    barrier();
    target->in_call = true;
    /* Any earlier, and a sample would take our own stack. */
    if (is_ours) {
        target->since = time;
        barrier();
        target->phase = RUNNING;
    }
    return true;
}

#define EXECVE_PATH_READ 1

/* What `execve` read is gone when it returns, but the new stack has a copy: the path lies above the environment, and
 * the argv above its count. */
INLINE void point_at_new_stack(struct items *items) {
    struct mm_struct *mm = current_task()->mm;
    u64 count_at = mm->start_stack;
    items->values[0] = mm->env_end;
    items->values[1] = items->pointer_size == 8 && count_at >> 32 ? count_at + 8 : 0;
}

/* Returns the size of the record in the slot's area, with its items. */
VERIFIED_ONCE int read_at_return(struct task *target, struct plan *plan, u32 reads, s64 result, u32 slot) {
    if (!target || !plan) return 0;
    struct items items = {.end = sizeof(struct returned), .slot = slot, .pointer_size = target->call & CALL_COMPAT ? 4 : 8};
    copy_arguments(items.values, user_registers(current_task()), target->call);
    items.values[ARGUMENT_RESULT] = result;
    if (plan->flags & PLAN_REPLACES_PROGRAM && !result && plan->reads[0].kind == READ_TEXT) point_at_new_stack(&items);
    add_items(&items, plan, reads, target);
    return items.end;
}

INLINE void end_call(struct task *target, s64 result, bool never_returned, u32 slot) {
    u64 time = now();
    struct returned *record = entry_at(&areas, slot);
    struct plan *plan = plan_for(target->call);
    if (!plan || !record) return;
    bool failed = result < 0 && result >= -4095;
    u32 reads = never_returned ? 0 : target->unread_items | (failed ? 0 : plan->return_reads);
    u64 size = reads ? (u32)read_at_return(target, plan, reads, result, slot) : sizeof(*record);
    target->in_call = false;
    barrier();
    fill_head(&record->head, target, RETURN, time, target->call_stack);
    record->entered = target->call_entered, record->start = target->call_start;
    record->result = result, record->call = target->call;
    record->switches = target->call_switches | (never_returned ? NEVER_RETURNED : 0);
    if (!send(target, record, size)) {
        struct total total = {1, failed, time - target->call_start, target->call_switches, time};
        fold(target, target->call, &total);
    }
}

SECTION("raw_tp/sys_enter") int wallprof_enter(u64 *arguments) {
    struct task_struct *task = current_task();
    struct task *target = current_target(task);
    if (!target || is_recorder(target)) return 0;
    u32 call = call_number(task, arguments[1]);
    target->skip_return = false;
    if (target->phase == DORMANT) {
        struct plan *plan = plan_for(call);
        if (!plan || !(plan->flags & PLAN_REPLACES_PROGRAM)) return 0;
    }
    target->skip_return = mode & PAUSED || !begin_call(target, call, SLOT_CALL);
    return 0;
}

SECTION("raw_tp/sys_exit") int wallprof_return(u64 *arguments) {
    struct task_struct *task = current_task();
    struct task *target = current_target(task);
    if (!target || is_recorder(target) || target->phase == DORMANT) return 0;
    if (!target->in_call) {
        bool skip = target->skip_return;
        target->skip_return = false;
        /* Otherwise seccomp answered the call before it began, or the entry's probe was kept from running. */
        u32 call = current_call(task);
        if (skip || call == NO_CALL || !begin_call(target, call, SLOT_RETURN)) return 0;
    }
    end_call(target, arguments[1], false, SLOT_RETURN);
    return 0;
}

SECTION("raw_tp/signal_deliver") int wallprof_signal(u64 *arguments) {
    struct task *target = current_target(current_task());
    if (!target || target->phase == DORMANT) return 0;
    struct { s32 number, error, code; } info = {};
    if (arguments[1]) read_kernel(&info, sizeof(info), arguments[1]);
    struct signal signal = {.number = arguments[0], .code = info.code};
    fill_head(&signal.head, target, SIGNAL, now(), STACK_NONE);
    struct shared *shared = entry_at(&shared_state, 0);
    if (!send(target, &signal, sizeof(signal)) && shared) __sync_fetch_and_add(&shared->lost_totals, 1);
    return 0;
}
