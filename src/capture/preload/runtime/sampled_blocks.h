/* The addresses of the sampled blocks that are live, so that the frees of all others need no record. */
#pragma once
#include "client.h"

#define SAMPLED_BUCKET_BITS 13
#define SAMPLED_WAYS 7

/* `count` includes the blocks that found no way free. Those are never taken off, since nothing can recognise them. */
struct __attribute__((aligned(64))) sampled_bucket { u32 count, has_overflowed; u64 blocks[SAMPLED_WAYS]; };

extern HIDDEN struct sampled_bucket wallprof_sampled_blocks[1 << SAMPLED_BUCKET_BITS];

ALWAYS_INLINE struct sampled_bucket *bucket_of(u64 block) {
    return &wallprof_sampled_blocks[block * 0x9e3779b97f4a7c15 >> (64 - SAMPLED_BUCKET_BITS)];
}

ALWAYS_INLINE bool replace_block(struct sampled_bucket *bucket, u64 old, u64 new) {
    for (u64 *way = bucket->blocks; way < bucket->blocks + SAMPLED_WAYS; way++) {
        u64 expected = old;
        if (load(*way) != old) continue;
        if (__atomic_compare_exchange_n(way, &expected, new, false, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED)) return true;
    }
    return false;
}

ALWAYS_INLINE void remember_sampled(u64 block) {
    struct sampled_bucket *bucket = bucket_of(block);
    __atomic_fetch_add(&bucket->count, 1, __ATOMIC_RELAXED);
    if (!replace_block(bucket, 0, block)) store(bucket->has_overflowed, true);
}

/* Returns whether the block may have been sampled. */
ALWAYS_INLINE bool forget_sampled(u64 block) {
    struct sampled_bucket *bucket = bucket_of(block);
    if (likely(!load(bucket->count))) return false;
    if (!replace_block(bucket, block, 0)) return load(bucket->has_overflowed);
    __atomic_fetch_sub(&bucket->count, 1, __ATOMIC_RELAXED);
    return true;
}
