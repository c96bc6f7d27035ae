/* Says which file or socket is behind a descriptor. Each is described once, and then goes by a key. */
#pragma once
#include "output.h"

#define LONGEST_PATH 4096
#define LONGEST_NAME 256
#define UNIX_ADDRESS_SIZE 110

/* A file's record is built in the last quarter of an area, so that a system call's record can grow in the rest. */
#define FILE_RECORD_OFFSET (AREA_SIZE / 4 * 3)

/* A walk from a file up to the process's root folder. */
struct path_walk {
    u64 dentry, mount, mount_root, root;
    /* A hash of every name that the walk has passed. */
    u64 key;
    u32 length;
    bool copies_names, is_whole;
};

struct file_record {
    struct described_file file;
    char names[LONGEST_PATH + LONGEST_NAME];
    /* It is not sent. It is kept here because a probe's calls may use only 512 bytes of stack in all. */
    struct path_walk walk;
};

struct file_query {
    u64 files, root;
    u32 descriptor, slot;
    /* It goes in as the file's address, or as zero to go by the descriptor, and comes out as the key. */
    u64 key;
};

INLINE struct file_record *file_record(u32 slot) {
    struct area *area = entry_at(&areas, slot);
    return area ? (void *)area->bytes + FILE_RECORD_OFFSET : NULL;
}

INLINE u64 mix(u64 key, u64 more) {
    key = (key ^ more) * HASH_FACTOR;
    return key ^ key >> 32;
}

struct dentry_link {
    u64 parent, name_hash;
};

/* The two fields are neighbours in the kernels that we know, which saves a helper call for each folder. */
INLINE struct dentry_link read_link(struct dentry *dentry) {
    if (word_type) return (struct dentry_link){(u64)fetch(dentry->d_parent), fetch(dentry->d_name.hash_len)};
    struct dentry_link link;
    u64 parent_at = field_offset(struct dentry, d_parent), hash_at = field_offset(struct dentry, d_name.hash_len);
    read_kernel(&link, sizeof(link), (u64)dentry + parent_at);
    if (hash_at != parent_at + sizeof(u64)) read_kernel(&link.name_hash, sizeof(u64), (u64)dentry + hash_at);
    return link;
}

INLINE bool copy_name(struct file_record *record) {
    struct path_walk *walk = &record->walk;
    struct dentry *dentry = (void *)walk->dentry;
    u64 length = walk->length;
    if (length >= LONGEST_PATH) return false;
    long added = read_kernel_text(record->names + length, LONGEST_NAME, (u64)fetch(dentry->d_name.name));
    walk->length += added > 0 ? added : 0;
    return added > 0;
}

/* Goes up one folder. Returns false if there is none. */
INLINE bool pass_name(struct path_walk *walk) {
    u64 dentry = walk->dentry;
    struct dentry_link link = read_link((void *)dentry);
    walk->key = mix(walk->key + dentry, link.name_hash);
    walk->dentry = link.parent;
    return link.parent && link.parent != dentry;
}

/* A step costs more than a folder does, so one step passes several. */
#define FOLDERS_PER_STEP 8

/* Returns whether the walk is over. */
VERIFIED_ONCE int climb(u32 slot) {
    struct file_record *record = file_record(slot);
    if (!record) return true;
    struct path_walk *walk = &record->walk;
    for (u32 folder = 0; folder < FOLDERS_PER_STEP; folder++) {
        if (walk->dentry == walk->root) return walk->is_whole = true;
        if (walk->dentry == walk->mount_root) break;
        if (walk->copies_names) return !copy_name(record) || !pass_name(walk);
        if (!pass_name(walk)) return true;
    }
    if (walk->dentry == walk->root || walk->dentry != walk->mount_root) return false;
    struct mount *mount = (void *)walk->mount, *outer = fetch(mount->mnt_parent);
    if (outer == mount) return walk->is_whole = true;
    walk->dentry = (u64)fetch(mount->mnt_mountpoint);
    walk->mount = (u64)outer, walk->mount_root = (u64)fetch(outer->mnt.mnt_root);
    return false;
}

static long climb_step(u32 step, u32 *slot) { return climb(*slot) != 0; }

/* An unlinked file keeps its name and its folder, but can no longer be looked up. A pipe or a memfd has no folder. */
INLINE bool is_deleted(struct dentry *dentry) {
    return !fetch(dentry->d_hash.pprev) && fetch(dentry->d_parent) != dentry;
}

/* Any process may rename the file or any folder above it, and no probe sees that. So each system call walks the
 * path. */
INLINE void walk_path(struct path_walk *walk, struct file_query *query, struct file *file, u64 inode_number,
                      bool copies_names) {
    struct dentry *dentry = fetch(file->f_path.dentry);
    struct vfsmount *mount = fetch(file->f_path.mnt);
    *walk = (struct path_walk){.dentry = (u64)dentry, .root = query->root, .copies_names = copies_names};
    walk->mount = (u64)mount - field_offset(struct mount, mnt), walk->mount_root = (u64)fetch(mount->mnt_root);
    walk->key = mix(mix(walk->mount, inode_number), !fetch(dentry->d_hash.pprev));
    u32 slot = query->slot;
    /* A pipe or an event counter has no folder, and is done with here. */
    if (!copies_names && walk->dentry != walk->root && walk->dentry != walk->mount_root && !pass_name(walk)) return;
    if (!climb(slot)) repeat(LONGEST_PATH / 2, climb_step, &slot, 0);
}

/* Returns the length of the address in `names`. A connected client goes by its server's. */
INLINE u32 describe_socket(struct file_record *record, struct socket *socket) {
    struct sock *sock = fetch(socket->sk);
    struct described_file *file = &record->file;
    file->socket_type = fetch(socket->type), file->family = fetch(sock->__sk_common.skc_family);
    if (file->family != AF_UNIX) {
        file->addresses = fetch(sock->__sk_common.skc_addrpair), file->ports = fetch(sock->__sk_common.skc_portpair);
        if (file->family == AF_INET6 && field_exists(struct sock_common, skc_v6_daddr)) {
            read_kernel(file->remote6, sizeof(file->remote6), (u64)&sock->__sk_common.skc_v6_daddr);
            read_kernel(file->local6, sizeof(file->local6), (u64)&sock->__sk_common.skc_v6_rcv_saddr);
        }
        return 0;
    }
    if (!field_exists(struct unix_sock, peer)) return 0;
    struct sock *peer = fetch(((struct unix_sock *)sock)->peer);
    struct unix_address *address = fetch(((struct unix_sock *)sock)->addr);
    if (peer) {
        struct socket *peer_socket = fetch(peer->sk_socket);
        struct file *peer_file = peer_socket ? fetch(peer_socket->file) : NULL;
        struct inode *inode = peer_file ? fetch(peer_file->f_inode) : NULL;
        file->peer_inode = inode ? fetch(inode->i_ino) : 0;
        if (!address) address = fetch(((struct unix_sock *)peer)->addr);
    }
    u64 length = address ? fetch(address->len) : 0;
    opaque(length);
    if (length > UNIX_ADDRESS_SIZE) return 0;
    return read_kernel(record->names, length, (u64)address + field_offset(struct unix_address, name)) ? 0 : length;
}

VERIFIED_ONCE int announce_file(struct task *target, struct file_query *query, u64 file_address) {
    struct file_record *record = target && query ? file_record(query->slot) : NULL;
    if (!record) return false;
    struct file *file = (void *)file_address;
    struct inode *inode = fetch(file->f_inode);
    record->file =
        (struct described_file){.key = query->key, .inode = fetch(inode->i_ino), .mode = fetch(inode->i_mode)};
    fill_head(&record->file.head, target, FILE, 0, STACK_NONE);
    struct socket *socket = fetch(file->private_data);
    u64 length;
    if ((record->file.mode & S_IFMT) == S_IFSOCK && socket) {
        length = describe_socket(record, socket);
    } else {
        struct path_walk *walk = &record->walk;
        walk_path(walk, query, file, record->file.inode, true);
        /* It may have been renamed since the first walk. */
        record->file.key = query->key = walk->key;
        record->file.is_whole = walk->is_whole, record->file.is_deleted = is_deleted(fetch(file->f_path.dentry));
        length = walk->length;
    }
    return send_at_most(&bulk, target, record, sizeof(record->file) + length, offsetof(struct file_record, walk));
}

INLINE u64 socket_key(struct socket *socket, u64 inode_number) {
    struct sock *sock = fetch(socket->sk);
    u64 key = mix(mix((u64)socket, inode_number), fetch(sock->__sk_common.skc_addrpair));
    key = mix(key, fetch(sock->__sk_common.skc_portpair));
    if (field_exists(struct unix_sock, peer) && fetch(sock->__sk_common.skc_family) == AF_UNIX)
        key = mix(mix(key, (u64)fetch(((struct unix_sock *)sock)->peer)), (u64)fetch(((struct unix_sock *)sock)->addr));
    return key;
}

INLINE struct file *file_behind(struct file_query *query) {
    if (!query->files) return NULL;
    struct fdtable *table = fetch(((struct files_struct *)query->files)->fdt);
    return query->descriptor < fetch(table->max_fds) ? fetch(fetch(table->fd)[query->descriptor]) : NULL;
}

/* Leaves the key in the query; zero if the descriptor is not open. Kernel objects are reused, files are renamed and
 * sockets connect, so the key covers all that the description depends on. */
VERIFIED_ONCE int identify_file(struct task *target, struct file_query *query) {
    struct shared *shared = entry_at(&shared_state, 0);
    struct file_record *record = query ? file_record(query->slot) : NULL;
    if (!record || !shared) return 0;
    struct file *file = query->key ? (void *)query->key : file_behind(query);
    if (!file) return 0;
    struct inode *inode = fetch(file->f_inode);
    u64 number = fetch(inode->i_ino);
    struct socket *socket = (fetch(inode->i_mode) & S_IFMT) == S_IFSOCK ? fetch(file->private_data) : NULL;
    if (!socket) walk_path(&record->walk, query, file, number, false);
    query->key = socket ? socket_key(socket, number) : record->walk.key;
    if (shared->announced_files[query->key % ANNOUNCED_FILES] != query->key && announce_file(target, query, (u64)file))
        shared->announced_files[query->key % ANNOUNCED_FILES] = query->key;
    return 0;
}

/* The key of the file at `address`, or if that is zero, of the one behind the descriptor. */
INLINE u64 file_key(struct task *target, struct task_struct *task, u64 address, u32 descriptor, u32 slot) {
    struct file_query query = {(u64)task->files, (u64)task->fs->root.dentry, descriptor, slot, address};
    identify_file(target, &query);
    return query.key;
}
