/* Copies what a system call's arguments point to, as its plan says. */
#pragma once
#include "files.h"

/* The length of the text with its NUL, which older kernels do not count for an empty one. */
INLINE long read_argument_text(void *to, u32 size, u64 from) { return read_user_text(to, size, from) ?: 1; }

#define ITEMS_END (FILE_RECORD_OFFSET - LONGEST_ITEM - LONGEST_LISTED_TEXT - sizeof(struct item))

/* The items of a record that is being built. `values` are the system call's arguments and its result. */
struct items {
    u64 values[8];
    /* Where the next one goes in the slot's area. */
    u32 end;
    u32 slot, pointer_size;
    /* The mask of the reads that failed. */
    u32 failed;
};

struct text_list {
    u64 pointers;
    u32 slot, pointer_size, start, length, failed;
};

static long add_listed_text(u32 index, struct text_list *list) {
    struct area *area = entry_at(&areas, list->slot);
    u64 pointer = 0, position = list->start + list->length;
    list->failed =
        read_user(&pointer, list->pointer_size == 4 ? 4 : 8, list->pointers + (u64)index * list->pointer_size) != 0;
    opaque(position);
    if (!area || !pointer || list->length >= LONGEST_ITEM || position > FILE_RECORD_OFFSET) return 1;
    long added = read_argument_text(area->bytes + position, LONGEST_LISTED_TEXT, pointer);
    list->length += added > 0 ? added : 0, list->failed = added <= 0;
    return added <= 0;
}

struct buffer {
    u64 length;
    u16 copied;
} __attribute__((packed));
/* `filled` bytes of those still to come have a meaning, and `room` more may be copied. */
struct buffer_list {
    u64 vectors, count, filled;
    u32 slot, pointer_size, position, room, most, failed;
};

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
    if (read->kind == READ_MESSAGE && !read_pair(vectors, vectors[0] + 2 * items->pointer_size, items->pointer_size))
        return -1;
    u64 filled = read->at_return ? items->values[ARGUMENT_RESULT] : -1;
    struct buffer_list list = {vectors[0],          vectors[1], filled,       items->slot,
                               items->pointer_size, start,      LONGEST_ITEM, read->size};
    repeat(MOST_ELEMENTS, add_buffer, &list, 0);
    return list.failed ? -1 : list.position - start;
}

struct message_lengths {
    u64 next, sum;
    u32 stride, failed;
};

static long add_message_length(u32 index, struct message_lengths *lengths) {
    u32 length = 0;
    lengths->failed = read_user(&length, sizeof(length), lengths->next) != 0;
    lengths->sum += length, lengths->next += lengths->stride;
    return lengths->failed != 0;
}

/* The bytes in as many `mmsghdr`s as the result counts, or -1. Each has eight words, and its length in the last. */
VERIFIED_ONCE s64 sum_message_lengths(struct items *items, u64 messages) {
    if (!items || items->values[ARGUMENT_RESULT] > MOST_MESSAGES) return -1;
    struct message_lengths lengths = {messages + 7 * items->pointer_size, 0, 8 * items->pointer_size, false};
    repeat(items->values[ARGUMENT_RESULT], add_message_length, &lengths, 0);
    return lengths.failed ? -1 : lengths.sum;
}

INLINE void finish_item(struct items *items, struct item *item, struct read *read, u32 index, u32 length) {
    *item = (struct item){.read = index, .kind = read->kind, .length = length};
    items->end += (sizeof(*item) + length + 3) & ~3;
}

/* Adds the key of the file behind a descriptor, if that is open. */
INLINE void add_descriptor(struct items *items, struct read *read, u32 index, struct task *target) {
    u64 key = file_key(target, current_task(), 0, items->values[read->argument & 7], items->slot);
    struct area *area = entry_at(&areas, items->slot);
    u64 position = items->end;
    if (!key || !area || position > ITEMS_END) return;
    struct item *item = (void *)area->bytes + position;
    __builtin_memcpy((u32 *)(item + 1), (u32 *)&key, sizeof(key));
    finish_item(items, item, read, index, sizeof(key));
}

/* Does one read of memory. Returns false if the memory is not there yet: probes cannot fault it in, but the system call
 * itself will. */
VERIFIED_ONCE int add_item(struct items *items, struct read *read, u32 index) {
    struct area *area = items && read ? entry_at(&areas, items->slot) : NULL;
    if (!area) return true;
    u64 position = items->end, value = items->values[read->argument & 7];
    if (position > ITEMS_END) return true;
    struct item *item = (void *)area->bytes + position;
    long length;
    if (!value) {
        return true;
    } else if (read->kind == READ_TEXT) {
        length = read_argument_text(item + 1, LONGEST_ITEM, value) - 1;
    } else if (read->kind == READ_TEXT_LIST) {
        struct text_list list = {value, items->slot, items->pointer_size, position + sizeof(*item), 0};
        repeat(MOST_LISTED_TEXTS, add_listed_text, &list, 0);
        length = list.failed ? -1l : list.length;
    } else if (read->kind == READ_VECTORS || read->kind == READ_MESSAGE) {
        length = add_buffers(items, read);
    } else if (read->kind == READ_MESSAGE_LENGTHS) {
        s64 sum = sum_message_lengths(items, value);
        u32 *halves = (u32 *)(item + 1);
        halves[0] = sum, halves[1] = sum >> 32;
        length = sum < 0 ? -1 : sizeof(sum);
    } else {
        u64 size = read->size, counted = (u64)(u32)items->values[read->count_argument & 7] * read->unit;
        if (read->kind == READ_COUNTED && counted < size) size = counted;
        opaque(size);
        length = size > LONGEST_ITEM || read_user(item + 1, size, value) ? -1 : size;
    }
    if (length < 0) return false;
    finish_item(items, item, read, index, length);
    return true;
}

/* Does the reads in the mask, and returns the mask of those that failed. */
INLINE u32 add_items(struct items *items, struct plan *plan, u32 mask, struct task *target) {
    items->failed = 0;
#pragma nounroll
    for (u32 index = 0; index < MAX_READS && mask >> index; index++) {
        struct read *read = &plan->reads[index];
        if (!(mask >> index & 1)) continue;
        if (read->kind == READ_DESCRIPTOR) add_descriptor(items, read, index, target);
        else items->failed |= (~add_item(items, read, index) & 1) << index;
    }
    return items->failed;
}
