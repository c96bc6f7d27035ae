/* The addresses of the sampled blocks that are live, so that the frees of all others need no record.
 * Their bits are flipped, so that a leak checker does not take them for references. */
#pragma once
#include "client.h"

#define SAMPLED_BUCKET_BITS 13
#define SAMPLED_WAYS 7

struct __attribute__((aligned(64))) sampled_bucket {
    bool has_overflowed;
    u64 blocks[SAMPLED_WAYS];
};

extern HIDDEN struct sampled_bucket wallprof_sampled_blocks[1 << SAMPLED_BUCKET_BITS];
/* The blocks of each bucket, with those that found no way free, which are never taken off since nothing can recognise
 * them. Every `free` reads this, so it is apart and small. */
extern HIDDEN u32 wallprof_sampled_counts[1 << SAMPLED_BUCKET_BITS];

ALWAYS_INLINE u64 bucket_of(u64 block) { return block * HASH_FACTOR >> (64 - SAMPLED_BUCKET_BITS); }

ALWAYS_INLINE bool replace_block(struct sampled_bucket *bucket, u64 old, u64 new) {
    for (u64 *way = bucket->blocks; way < bucket->blocks + SAMPLED_WAYS; way++)
        if (load(*way) == old && replace(way, old, new)) return true;
    return false;
}

ALWAYS_INLINE void remember_sampled(u64 block) {
    struct sampled_bucket *bucket = &wallprof_sampled_blocks[bucket_of(block)];
    __atomic_fetch_add(&wallprof_sampled_counts[bucket_of(block)], 1, __ATOMIC_RELAXED);
    if (!replace_block(bucket, 0, ~block)) store(bucket->has_overflowed, true);
}

ALWAYS_INLINE bool is_surely_unsampled(u64 block) { return !load(wallprof_sampled_counts[bucket_of(block)]); }

/* Returns whether the block may have been sampled. */
ALWAYS_INLINE bool forget_sampled(u64 block) {
    struct sampled_bucket *bucket = &wallprof_sampled_blocks[bucket_of(block)];
    if (likely(is_surely_unsampled(block))) return false;
    if (!replace_block(bucket, ~block, 0)) return load(bucket->has_overflowed);
    __atomic_fetch_sub(&wallprof_sampled_counts[bucket_of(block)], 1, __ATOMIC_RELAXED);
    return true;
}
