//! `readprofile` and `export -f proc-profile`, beside util-linux's readprofile.

use std::collections::BTreeMap;

use crate::support::{Lab, Need, Recorder};

pub const STOCK: &str = "/usr/sbin/readprofile";
const MAP: &str = "ffffffff81000000 T _text\nffffffff81000000 T _stext\nffffffff81000010 T aa\nffffffff81000040 t bb\n\
    ffffffff81000080 W unused\nffffffff81000100 T _etext\nffffffff81000200 D data\n";

/// 64 counters of 4 bytes each, by offset.
fn profile(ticks: &[(usize, u32)], encode: fn(u32) -> [u8; 4]) -> Vec<u8> {
    let mut words = [0; 65];
    words[0] = 4;
    ticks.iter().for_each(|&(offset, count)| words[1 + offset / 4] = count);
    words.map(encode).concat()
}

/// The rows of the default layout.
pub fn ticks_by_name(listing: &str) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    for words in listing.lines().map(|line| Vec::from_iter(line.split_whitespace())) {
        // A recording counts clones and padding as their function.
        let name = words[1].trim_start_matches("__pfx_").split('.').next().unwrap();
        *sums.entry(name.into()).or_default() += words[0].parse::<u64>().unwrap();
    }
    sums
}

#[test]
fn each_layout_is_that_of_util_linux() {
    let lab = Lab::new();
    require!(lab, Need::Tool(STOCK));
    let ticks = [(0x10, 7), (0x24, 1200), (0x44, 30), (0xfc, 5)];
    lab.write("map", MAP);
    lab.write("little", profile(&ticks, u32::to_le_bytes));
    lab.write("big", profile(&ticks, u32::to_be_bytes));
    lab.shell("gzip -k map; ln -s wallprof readprofile").succeeds();
    for flags in ["", "-v", "-a", "-b", "-s", "-i", "-av", "-m map.gz", "-p big"] {
        let defaults =
            [("-m", "-m map"), ("-p", "-p little")].map(|(flag, usual)| if flags.contains(flag) { "" } else { usual });
        let run = |program| lab.shell(&format!("{program} {} {flags}", defaults.join(" "))).succeeds().stdout;
        // util-linux leaves out each function's last counter.
        let last = ["\t0xffffffff8100003c\taa+0x2c\t0\n", "\t0xffffffff8100007c\tbb+0x3c\t0\n"];
        assert_eq!(run("./readprofile").replace(last[0], "").replace(last[1], ""), run(STOCK), "with {flags:?}");
    }
}

#[test]
fn a_function_keeps_its_last_counter_and_bad_input_is_explained() {
    let lab = Lab::new();
    lab.write("map", MAP);
    lab.write("ticks", profile(&[(0x3c, 100)], u32::to_le_bytes));
    let run = |words: &[&str]| lab.wallprof(&[&["readprofile"], words].concat());
    assert_eq!(ticks_by_name(&run(&["-m", "map", "-p", "ticks"]).succeeds().stdout)["aa"], 100);

    lab.write("short", &profile(&[], u32::to_le_bytes)[..40]);
    run(&["-m", "map", "-p", "short"]).exits(1).says("more code than the profile");
    run(&["-m", "ticks", "-p", "ticks"]).exits(1).says("_stext");
    run(&["-p", "ticks"]).exits(1).says("give -m");
    run(&["-p", "map"]).exits(1).says("no format");
    run(&["-r", "-p", "ticks"]).exits(1).says("can be cleared");
}

/// Of `wallprof.data`, whose kernel has the symbols in `map`.
pub fn assert_stock_reads_the_export(lab: &Lab, map: &str) {
    lab.wallprof(&["export", "-f", "proc-profile", "-o", "exported"]).succeeds();
    let stock = ticks_by_name(&lab.run(&[STOCK, "-m", map, "-p", "exported"]).succeeds().stdout);
    let own = ticks_by_name(&lab.wallprof(&["readprofile", "-p", "wallprof.data"]).succeeds().stdout);
    assert_eq!(stock["total"] + stock["*unknown*"], own["total"]);
    let hottest = &lab.json(&["report", "--by", "function"])["rows"][0];
    let name = hottest["name"].as_str().unwrap();
    assert!(own[name] > 10 && own[name] == stock[name], "{name} in {own:?} and {stock:?}");
}

#[test]
fn a_recording_reads_as_its_export_does() {
    let Some(lab) = Lab::recording(Recorder::PERF) else { return };
    require!(lab, Need::Root, Need::Tool(STOCK));
    lab.record(&["-d", "1", "--", "dd", "if=/dev/urandom", "of=/dev/null", "bs=1M"]);
    assert_stock_reads_the_export(&lab, "/proc/kallsyms");
}
