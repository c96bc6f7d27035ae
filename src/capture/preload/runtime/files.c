/* Gives a key to each file that the program was started with, so that it can use the rules that the recorder has
 * learnt from other processes. Preloaded only. */
#define _GNU_SOURCE
#include "kernel.h"
#include "symbols.h"
#include <sys/auxv.h>

OWN static u64 mix(u64 key, u64 word) {
    key = (key ^ word) * HASH_FACTOR;
    return key ^ key >> 32;
}

OWN static bool is_loaded(const struct dl_phdr_info *object, const ElfW(Phdr) *part) {
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++)
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_R && segment->p_vaddr <= part->p_vaddr &&
            part->p_vaddr + part->p_filesz <= segment->p_vaddr + segment->p_filesz)
            return true;
    return false;
}

/* Another file may have taken the path since the loader opened it. So the key also has what is in memory: the sizes of
 * the segments, and the notes, which hold the build id. The recorder checks each key against the kernel's word. */
OWN static bool describe(const struct dl_phdr_info *object, struct file *file) {
    struct stat status;
    bool is_executable = (u64)object->dlpi_phdr == getauxval(AT_PHDR);
    if (stat_as_loader(is_executable ? "/proc/self/exe" : object->dlpi_name, &status)) return false;
    u64 key = mix(mix(mix(0, status.st_dev), status.st_ino), status.st_size);
    key = mix(mix(key, status.st_mtim.tv_sec), status.st_mtim.tv_nsec);
    key = mix(mix(key, status.st_ctim.tv_sec), status.st_ctim.tv_nsec);
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        u64 start = object->dlpi_addr + segment->p_vaddr, size = segment->p_filesz;
        key = mix(key, size);
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X && size > file->end - file->start)
            file->start = start, file->end = start + size;
        if (segment->p_type == PT_NOTE && is_loaded(object, segment))
            for (u64 index = 0; index < size / sizeof(u32) && index < SMALLEST_PAGE; index++)
                key = mix(key, ((const u32 *)start)[index]);
    }
    file->key = key;
    return true;
}

OWN static int add_file(struct dl_phdr_info *object, size_t size, void *unused) {
    struct connection *connection = &wallprof_connection;
    struct file file = {0, 0, 0};
    bool is_vdso = (u64)object->dlpi_phdr - getauxval(AT_SYSINFO_EHDR) < SMALLEST_PAGE;
    if (is_vdso) return 0;
    if (connection->file_count == MOST_FILES || !describe(object, &file)) return connection->is_known = false;
    if (file.start == file.end) return 0;
    connection->is_known &= find_rule(file.key) == KNOWN_FILE;
    struct file *place = connection->files + connection->file_count++;
    for (; place > connection->files && place[-1].start > file.start; place--) *place = place[-1];
    *place = file;
    return 0;
}

void wallprof_find_files(void) {
    /* `dlopen` allocates, so nothing that can be unloaded is there yet, unless another allocator came before us. */
    bool is_first =
        !wallprof_sanitizer_has_heap && (wallprof_connection.heap || !wallprof_connection.shared->header.heap);
    /* We may be inside `dlopen`, and musl cannot take its lock twice. */
    if (!is_first || !(wallprof_glibc_version() || wallprof_connection.in_constructor)) return;
    wallprof_connection.is_known = true;
    wallprof_visit_objects(add_file, NULL);
}
