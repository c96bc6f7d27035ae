//! `record --heap` on libraries that do not look at the preloaded one first.

use crate::heap::assert_sum;
use crate::support::{Lab, Need};

for_each_recorder!([bpf: BPF, perf_as_nobody: PERF_AS_NOBODY]
    plugins_are_seen_from_their_constructors_on);

const PLUGIN: &str = r#"#include "common.h"
    #include <malloc.h>
    #include <string.h>
    __attribute__((constructor)) KEEP void on_load(void) { sink = (long)malloc(11); }
    KEEP size_t use(void) {
        free(realloc(strdup("abc"), 100));
        void *block = calloc(1, 1);
        size_t size = malloc_usable_size(block);
        return free(block), size;
    }"#;

const HOST: &str = r#"#include "common.h"
    #include <dlfcn.h>
    int main(int argc, char **argv) {
        for (int i = 0; i < 3; i++) {
            void *plugin = argc > 1 ? dlmopen(LM_ID_NEWLM, "libplugin.so", RTLD_LAZY)
                                    : dlopen("libplugin.so", RTLD_LAZY | RTLD_DEEPBIND);
            printf("%zu\n", ((size_t (*)(void))dlsym(plugin, "use"))());
            if (i < 2) dlclose(plugin);
        }
    }"#;

/// Beside jemalloc, the plugin must still get glibc's blocks, which have another size.
fn plugins_are_seen_from_their_constructors_on(lab: &Lab) {
    require!(lab, Need::Works("getconf GNU_LIBC_VERSION | grep -qE '2\\.(3[5-9]|[4-9][0-9])'"));
    require!(lab, Need::Works("test -z \"$(LD_PRELOAD=libjemalloc.so.2 /bin/true 2>&1)\""));
    lab.compile("libplugin.so", PLUGIN, &["-shared", "-fPIC", "-fno-builtin"]);
    let host = lab.compile("host", HOST, &["-Wl,-rpath,$ORIGIN"]);
    let jemalloc = "LD_PRELOAD=libjemalloc.so.2";
    for command in [&[&*host][..], &[&host, "namespace"], &["env", jemalloc, &host, "namespace"]] {
        let recorded = lab.record(&[&["--heap", "--"], command].concat()).succeeds();
        assert_eq!(recorded.stdout, lab.run(command).succeeds().stdout);
        assert!(!recorded.stderr.contains("missed"), "{recorded}");
        assert_sum(lab, "alloc-count", ";main;use(;[_a-zGI]*strdup)?$", 9);
        assert_sum(lab, "leaked-bytes", ";(use|on_load)(;[_a-zGI]*strdup)?$", 33);
    }
}
