//! A small file of each format.

pub const FOLDED: &str = "app;main;operator new 2\napp;main;wörk 3\napp;main;wörk;read_[k] 4\n";

pub const PERF_SCRIPT: &str = "\
Web Content 2 70/71 [001] 10.000100:    250000 cpu-clock:pppH:
\tffffffff81000010 ext4_read+0x10 ([ext4])
\t            1234 inner+0x4 (inlined)
\t            1234 ns::(anonymous namespace)::f(int, char) const+0x4 (/opt/my app (deleted))
\t            2000 [unknown] (/lib/libc.so.6)

              dd    80 [000] 10.500100:    250000 cpu-clock:pppH:      401000 _Z4betav+0x1 (/bin/dd)
              dd    80 [000] 10.600100: PERF_RECORD_LOST lost 7
              dd    80 [000] 10.700100: sched:sched_switch: prev_comm=dd prev_pid=80
\tffffffff81000020 schedule ([kernel.kallsyms])
";

pub const PMCSTAT: &str = "\
@ cycles [12 samples]

83.33%  [10]       copy @ /boot/kernel/zfs.ko
 60.00%  [6]         write @ /bin/app
  100.0%  [6]          main
 30.00%  [3]         read
";

pub const CALLGRIND: &str = "\
# callgrind format
pid: 9
cmd: ./app -x
positions: instr line
events: Ir Dr
ob=(1) /bin/app
fl=(1) a.c
fn=(below main)
0x10 5 20 1
jfn=(2) work
jcnd=1/2 +4 +1
* *
cfn=(2)
calls=2 0x40 9
+2 +1 100 7
cob=(2) /lib/libc.so
cfn=(3) copy
calls=0 0x80 1
* * 0x10
fn=(2)
0x40 9 70 7
cfn=(2)
calls=5 * *
* * 60
cob=(2)
cfn=(3)
calls=1 0x80 1
+1 +1 30
ob=(2)
fl=(2) b.c
fn=(3)
0x80 1 46
totals: 136 8
";

pub const SYMBOLS: &str = "00001000 T _stext\n00001004 0000000a t _Z4workv\n0000100e T main\n00001020 T _etext\n";

/// Each value with its width in bytes.
pub fn pack(is_big_endian: bool, fields: &[(u64, usize)]) -> Vec<u8> {
    let bytes = |&(value, width): &(u64, usize)| match is_big_endian {
        true => value.to_be_bytes()[8 - width..].to_vec(),
        false => value.to_le_bytes()[..width].to_vec(),
    };
    fields.iter().flat_map(bytes).collect()
}

/// Bins of 4 bytes: 5 ticks in `work`, 2 across its end, and 3 in `main`.
const BINS: [(u64, usize); 8] = [(0, 2), (5, 2), (0, 2), (2, 2), (3, 2), (0, 2), (0, 2), (0, 2)];

pub fn gnu_gmon(big: bool, word: usize) -> Vec<u8> {
    let start = pack(big, &[(1, 4), (0, 4), (0, 8), (0, 1), (0x1000, word), (0x1020, word), (8, 4), (100, 4)]);
    let arc = pack(big, &[(1, 1), (0x1010, word), (0x1006, word), (7, 4)]);
    [&b"gmon"[..], &start, b"seconds\0\0\0\0\0\0\0\0s", &pack(big, &BINS), &arc].concat()
}

pub fn bsd_gmon(big: bool, word: usize) -> Vec<u8> {
    let (size, arcs) = (2 * word as u64 + 40, 3 * word as u64);
    let header = [(0x1000, word), (0x1020, word), (size, 4), (0x51879, 4), (100, 4), (arcs, 4), (0, 8)];
    pack(big, &[&header[..], &BINS, &[(0x1010, word), (0x1006, word), (7, word)]].concat())
}

/// Two processes send the same profile at once, one as bytes and one as text.
pub fn ktrace() -> Vec<u8> {
    let record = |kind: u64, pid: u64, label: &str, data: &[u8]| {
        let mut bytes = pack(false, &[(kind, 4), (pid, 4), (0, 8), (0, 8), (0, 8)]);
        bytes.extend(format!("{:\0<24}", "app").bytes().chain((20 + data.len() as u64).to_le_bytes()));
        [&bytes, format!("{label:\0<20}").as_bytes(), data].concat()
    };
    let mut file = [&b"KTR\0"[..], &[0; 60], &record(4, 5, "gmon.out", b"only I/O")].concat();
    let spelled =
        ["gmonhdr 1000 1020 38 51879 64", "kcount 00000005000000020003000000000000", "rawarc 1010 1006 7", "footer"];
    for (bytes, text) in bsd_gmon(false, 8).chunks(20).zip(spelled) {
        file.extend([record(9, 5, "gmon.out", bytes), record(9, 6, "_openbsd_libc_gmon", text.as_bytes())].concat());
    }
    file
}

pub fn proc_profile() -> Vec<u8> {
    [4_u32, 0, 5, 0, 2, 3, 0, 0, 1].map(u32::to_le_bytes).concat()
}

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn number(tag: u8, value: u64) -> Vec<u8> {
    [vec![tag << 3], varint(value)].concat()
}

fn message(tag: u8, parts: &[Vec<u8>]) -> Vec<u8> {
    let body = parts.concat();
    [vec![tag << 3 | 2], varint(body.len() as u64), body].concat()
}

/// CPU time of a process called `app`. A stack is indexes into `names`, innermost first.
pub fn pprof(names: &[String], stacks: &[(Vec<usize>, u64)]) -> Vec<u8> {
    let mut file = message(1, &[number(1, 1), number(2, 2)]);
    for (stack, weight) in stacks {
        let frames = stack.iter().flat_map(|&index| number(1, index as u64 + 1)).collect();
        file.extend(message(2, &[frames, number(2, *weight), message(3, &[number(1, 3), number(2, 4)])]));
    }
    for id in 1..=names.len() as u64 {
        file.extend(message(4, &[number(1, id), message(4, &[number(1, id)])]));
        file.extend(message(5, &[number(1, id), number(2, id + 4)]));
    }
    let strings = ["", "cpu", "nanoseconds", "process", "app"].into_iter().chain(names.iter().map(String::as_str));
    file.extend(strings.flat_map(|text| message(6, &[text.into()])));
    file
}
