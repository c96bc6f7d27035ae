/* Picks allocations so that every byte has the same chance, whatever came before it. */
#include "heap.h"

#define FRACTION_BITS 20
#define LN_2 726817 /* With FRACTION_BITS. */

bool wallprof_python_is_due;
struct sampled_bucket wallprof_sampled_blocks[1 << SAMPLED_BUCKET_BITS];
u32 wallprof_sampled_counts[1 << SAMPLED_BUCKET_BITS];

OWN static u64 next_random(struct thread *thread) {
    u64 value = thread->random += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

/* The bytes until the next sample, which are exponentially distributed. It works in integers, so that the program's
 * floating-point flags stay as they are. */
OWN static int64_t next_distance(struct thread *thread) {
    u64 random = next_random(thread) | 1, whole = __builtin_clzl(random), mantissa = random << whole >> 32;
    u64 logarithm = (whole + 1) << FRACTION_BITS;
    for (u64 bit = 1 << (FRACTION_BITS - 1); bit; bit >>= 1) {
        mantissa = mantissa * mantissa >> 31;
        if (mantissa >> 32) mantissa >>= 1, logarithm -= bit;
    }
    return (unsigned __int128)(logarithm * LN_2) * (wallprof_connection.heap - 1) >> 2 * FRACTION_BITS;
}

/* `until_sample` has had `size` taken off. A new thread or child first needs a distance of its own. */
bool wallprof_takes_sample(struct thread *thread, u64 size) {
    if (!thread->random) {
        thread->random =
            load(wallprof_connection.shared->header.clock) * HASH_FACTOR ^ thread->cookie << 20 ^ (u64)thread;
        thread->until_sample = next_distance(thread) - size;
    }
    if (thread->until_sample >= 0) return false;
    thread->until_sample = next_distance(thread);
    return true;
}
