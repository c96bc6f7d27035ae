/* Says which file or socket is behind a descriptor. Each is described once, and then goes by a key. */
#pragma once
#include "output.h"

#define LONGEST_PATH 4096
#define LONGEST_NAME 256
#define UNIX_ADDRESS_SIZE 110

/* It is built in the last quarter of an area, so that a call's record can grow in the rest. */
#define FILE_RECORD_OFFSET (AREA_SIZE / 4 * 3)

struct file_record {
    struct described_file file;
    char names[LONGEST_PATH + LONGEST_NAME];
};

struct file_query {
    u64 files, fs;
    u32 descriptor, slot;
    u64 key;
};

struct path_walk {
    u64 dentry, mount, root;
    u32 slot, length;
};

INLINE struct file_record *file_record(u32 slot) {
    struct area *area = entry_at(&areas, slot);
    return area ? (void *)area->bytes + FILE_RECORD_OFFSET : NULL;
}

static long add_name(u32 step, struct path_walk *walk) {
    struct file_record *record = file_record(walk->slot);
    if (!record) return 1;
    struct dentry *dentry = (void *)walk->dentry, *parent = fetch(dentry->d_parent);
    struct mount *mount = (void *)walk->mount;
    if (walk->dentry == walk->root) return record->file.is_whole = true;
    if (dentry == fetch(mount->mnt.mnt_root)) {
        walk->dentry = (u64)fetch(mount->mnt_mountpoint), walk->mount = (u64)fetch(mount->mnt_parent);
        return record->file.is_whole = walk->mount == (u64)mount;
    }
    u64 length = walk->length;
    if (length >= LONGEST_PATH) return 1;
    long added = read_kernel_text(record->names + length, LONGEST_NAME, (u64)fetch(dentry->d_name.name));
    walk->length += added > 0 ? added : 0;
    walk->dentry = (u64)parent;
    return added <= 0 || parent == dentry;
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
    record->file = (struct described_file){.key = query->key, .inode = fetch(inode->i_ino), .mode = fetch(inode->i_mode)};
    fill_head(&record->file.head, target, FILE, 0, STACK_NONE);
    struct socket *socket = fetch(file->private_data);
    u64 length;
    if ((record->file.mode & S_IFMT) == S_IFSOCK && socket) {
        length = describe_socket(record, socket);
    } else {
        u64 mount = (u64)fetch(file->f_path.mnt) - field_offset(struct mount, mnt);
        u64 root = (u64)fetch(((struct fs_struct *)query->fs)->root.dentry);
        struct path_walk walk = {(u64)fetch(file->f_path.dentry), mount, root, query->slot, 0};
        repeat(LONGEST_PATH / 2, add_name, &walk, 0);
        length = walk.length;
    }
    return send_at_most(target, record, sizeof(record->file) + length, sizeof(*record));
}

INLINE u64 mix(u64 key, u64 more) {
    key = (key ^ more) * 0x9e3779b97f4a7c15;
    return key ^ key >> 32;
}

/* Leaves the key in the query; zero if the descriptor is not open. Kernel objects are reused, files are renamed and
 * sockets connect, so the key covers all that the description depends on. */
VERIFIED_ONCE int identify_file(struct task *target, struct file_query *query) {
    struct shared *shared = entry_at(&shared_state, 0);
    if (!query || !shared) return 0;
    query->key = 0;
    if (!query->files) return 0;
    struct fdtable *table = fetch(((struct files_struct *)query->files)->fdt);
    if (query->descriptor >= fetch(table->max_fds)) return 0;
    struct file *file = fetch(fetch(table->fd)[query->descriptor]);
    if (!file) return 0;
    struct inode *inode = fetch(file->f_inode);
    struct dentry *dentry = fetch(file->f_path.dentry);
    u64 key = mix(mix(mix((u64)dentry, fetch(inode->i_ino)), fetch(dentry->d_name.hash_len)), (u64)fetch(file->f_path.mnt));
    struct socket *socket = (fetch(inode->i_mode) & S_IFMT) == S_IFSOCK ? fetch(file->private_data) : NULL;
    if (socket) {
        struct sock *sock = fetch(socket->sk);
        key = mix(mix(key, fetch(sock->__sk_common.skc_addrpair)), fetch(sock->__sk_common.skc_portpair));
        if (field_exists(struct unix_sock, peer) && fetch(sock->__sk_common.skc_family) == AF_UNIX)
            key = mix(mix(key, (u64)fetch(((struct unix_sock *)sock)->peer)), (u64)fetch(((struct unix_sock *)sock)->addr));
    }
    query->key = key;
    u64 *announced = &shared->announced_files[key % ANNOUNCED_FILES];
    if (*announced != key && announce_file(target, query, (u64)file)) *announced = key;
    return 0;
}

INLINE u64 file_key(struct task *target, struct task_struct *task, u32 descriptor, u32 slot) {
    struct file_query query = {(u64)task->files, (u64)task->fs, descriptor, slot, 0};
    identify_file(target, &query);
    return query.key;
}
