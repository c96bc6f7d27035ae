//! Past a limit a file is refused, within 1 GB of address space.

use crate::support::Lab;

#[test]
fn a_file_past_a_limit_is_refused() {
    let lab = Lab::new();
    let read = |make: &str| lab.shell(&format!("ulimit -v 1000000; {{ {make}; }} | ./wallprof report - --by function"));
    read("yes 'a;' | tr -d '\\n'").exits(1).says("line 1 is over 16 MiB");
    read("yes 'a;' | head -n 100001 | tr -d '\\n'; echo 'a 1'").exits(1).says("over 100000 frames");
    read("yes 'a;' | head -n 99999 | tr -d '\\n'; echo 'a 1'").succeeds().prints("100.0%");
    read("{ printf PERFILE2; cat /dev/zero; } | gzip").exits(1).says("over 500 times its size");
    read("gzip </dev/zero").exits(1).says("no format");
    read("echo 'a;b 1' | gzip | head -c 20").exits(1).says("cannot unpack");
}
