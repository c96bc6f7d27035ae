use tempfile::TempDir;

use super::*;

const INTEL: &[(&str, &str)] = &[
    ("cpu/type", "4"),
    ("cpu/format/event", "config:0-7"),
    ("cpu/format/umask", "config:8-15"),
    ("cpu/format/inv", "config:23"),
    ("cpu/format/cmask", "config:24-31"),
    ("cpu/format/ldlat", "config1:0-15"),
    ("cpu/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
    ("cpu/events/needs-mask", "event=0x10,umask=?"),
    ("power/type", "12"),
    ("power/cpumask", "0"),
    ("power/format/event", "config:0-7"),
    ("power/events/energy-pkg", "event=0x02"),
    ("power/events/energy-pkg.unit", "Joules"),
];
const AMD: &[(&str, &str)] =
    &[("cpu/type", "4"), ("cpu/format/event", "config:0-7,32-35"), ("cpu/format/umask", "config:8-15")];
const HYBRID: &[(&str, &str)] = &[
    ("cpu_core/type", "4"),
    ("cpu_core/cpus", "0-3"),
    ("cpu_core/format/event", "config:0-7"),
    ("cpu_core/events/mem-stores", "event=0xcd"),
    ("cpu_core/events/slots", "event=0x04"),
    ("cpu_atom/type", "10"),
    ("cpu_atom/cpus", "4-5"),
    ("cpu_atom/format/event", "config:0-7"),
    ("cpu_atom/events/mem-stores", "event=0xd0"),
];
const NO_COUNTERS: &[(&str, &str)] = &[("software/type", "1"), ("tracing/events/sched/sched_switch/id", "316")];

struct Machine {
    pmus: Pmus,
    _sysfs: TempDir,
}

impl Machine {
    fn new(files: &[(&str, &str)]) -> Self {
        let sysfs = TempDir::new().unwrap();
        for (name, text) in files {
            let path = sysfs.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        Self { pmus: Pmus { tracefs: vec![sysfs.path().join("tracing")], ..Pmus::at(sysfs.path()) }, _sysfs: sysfs }
    }

    fn spec(&self, text: &str) -> EventSpec {
        self.pmus.parse(text).unwrap()
    }

    fn codes(&self, text: &str) -> Vec<(u32, u64)> {
        self.spec(text).counters.iter().map(|counter| (counter.kind, counter.config)).collect()
    }

    #[track_caller]
    fn refuses(&self, text: &str, reason: &str) {
        let message = format!("{:#}", self.pmus.parse(text).unwrap_err());
        assert!(message.contains(reason), "{text}: {message}");
    }
}

#[test]
fn generic_and_raw_events_parse_without_a_pmu() {
    let machine = Machine::new(NO_COUNTERS);
    assert!(!machine.pmus.has_hardware_counters());
    for (name, code, hardware) in [
        ("cycles", (0, 0), true),
        ("branch-instructions", (0, 4), true),
        ("branch-misses", (0, 5), true),
        ("ref-cycles", (0, 9), true),
        ("faults", (1, 2), false),
        ("cgroup-switches", (1, 11), false),
        ("L1-dcache-loads", (3, 0), true),
        ("LLC-store-misses", (3, 0x1_0102), true),
        ("dtlb-misses", (3, 0x1_0003), true),
        ("branch-load-misses", (3, 0x1_0005), true),
        ("r01c2", (4, 0x1c2), true),
    ] {
        let spec = machine.spec(name);
        assert_eq!((spec.name.as_str(), spec.needs_hardware, spec.is_clock), (name, hardware, false));
        assert_eq!(machine.codes(name), [code], "{name}");
    }
    assert!(machine.spec("cpu-clock").is_clock && machine.spec("task-clock").is_clock);
    assert!(generic::names().all(|name| machine.pmus.parse(&name).is_ok()));
    machine.refuses("cpu/event=1/", "no hardware counters");
}

#[test]
fn modifiers_choose_the_privilege_levels() {
    let machine = Machine::new(INTEL);
    for (text, name, user, kernel) in [
        ("cycles", "cycles", true, true),
        ("cycles:u", "cycles", true, false),
        ("r3c:k", "r3c", false, true),
        ("cycles:ku", "cycles", true, true),
        ("cpu/event=1/u", "cpu/event=1/", true, false),
        ("cpu/event=1,name=mine/:k", "mine", false, true),
    ] {
        let spec = machine.spec(text);
        assert_eq!((spec.name.as_str(), spec.user, spec.kernel), (name, user, kernel));
    }
    machine.refuses("cycles:pp", "modifier 'p'");
}

#[test]
fn terms_fill_the_bits_that_sysfs_names() {
    let machine = Machine::new(INTEL);
    assert!(machine.pmus.has_hardware_counters());
    assert_eq!(machine.codes("cpu/event=0xa8,umask=1,inv,cmask=1/"), [(4, 0x0180_01a8)]);
    assert_eq!(machine.codes("cpu/config=0x1234/"), machine.codes("cpu/r1234/"));
    assert_eq!(machine.codes("cpu/cycles/"), [(0, 0)]);
    assert_eq!(machine.spec("mem-loads").counters, [Counter { config1: 3, ..Counter::new(4, 0x1cd) }]);
    assert_eq!(machine.spec("cpu/ldlat=8,mem-loads/").counters[0].config1, 8);
    assert_eq!(machine.codes("cpu/needs-mask,umask=2/"), [(4, 0x210)]);
    assert_eq!(machine.spec("energy-pkg").counters, [Counter { cpus: Some(vec![0]), ..Counter::new(12, 2) }]);
}

#[test]
fn a_split_field_takes_the_low_bits_first() {
    let machine = Machine::new(AMD);
    assert_eq!(machine.codes("cpu/event=0x28f,umask=3/"), [(4, 0x2_0000_038f)]);
    machine.refuses("cpu/event=0x1000/", "12 bits");
}

#[test]
fn a_hybrid_cpu_gets_a_counter_for_each_kind_of_core() {
    let machine = Machine::new(HYBRID);
    assert_eq!(machine.codes("instructions"), [(0, 10 << 32 | 1), (0, 4 << 32 | 1)]);
    assert_eq!(machine.codes("LLC-loads"), [(3, 10 << 32 | 2), (3, 4 << 32 | 2)]);
    assert_eq!(machine.codes("r3c"), [(10, 0x3c), (4, 0x3c)]);
    assert_eq!(machine.codes("mem-stores"), [(10, 0xd0), (4, 0xcd)]);
    assert_eq!(machine.codes("slots"), [(4, 4)]);
    assert_eq!(machine.codes("cpu_atom/cycles/"), [(0, 10 << 32)]);
    assert_eq!(machine.spec("page-faults").counters, [Counter::new(1, 2)]);
    let cpus: Vec<_> = machine.spec("cycles").counters.into_iter().map(|counter| counter.cpus.unwrap()).collect();
    assert_eq!(cpus, [vec![4, 5], vec![0, 1, 2, 3]]);
    machine.refuses("cpu/event=1/", "cpu_atom, cpu_core");
}

#[test]
fn tracepoints_come_from_tracefs() {
    let machine = Machine::new(NO_COUNTERS);
    assert_eq!(machine.codes("sched:sched_switch"), [(2, 316)]);
    assert_eq!(machine.spec("sched:sched_switch:k").name, "sched:sched_switch");
    machine.refuses("sched:sched_swich", r#"did you mean "sched:sched_switch""#);
    Machine::new(INTEL).refuses("sched:sched_switch", "mount -t tracefs");
}

#[test]
fn mistakes_are_explained() {
    let machine = Machine::new(INTEL);
    machine.refuses("cylces:u", r#"did you mean "cycles""#);
    machine.refuses("mem-lods", r#"did you mean "mem-loads""#);
    machine.refuses("cpu/umsk=1/", r#"did you mean "umask""#);
    machine.refuses("zzzzzzzzzzzz", "named as in perf");
    machine.refuses("energy-pkg.unit", "unknown event");
    machine.refuses("cycles-", "unknown event");
    machine.refuses("é\u{1b}", r"\u{1b}");
    machine.refuses("", "empty");
    machine.refuses("cpu//", "no event or term");
    machine.refuses("cpu/event=1", "closing");
    machine.refuses("cpu/event=x/", "not a number");
    machine.refuses("cpu/needs-mask/", "umask=");
    machine.refuses("cpu/event=1,period=9/", "-c PERIOD");
}

#[test]
fn lists_split() {
    assert_eq!(split_list("a,cpu/x=1,y=2/u, b"), ["a", "cpu/x=1,y=2/u", "b"]);
    assert_eq!(parse_cpu_list("0-2,8,10-11\n"), [0, 1, 2, 8, 10, 11]);
    assert!(parse_cpu_list("\n").is_empty());
}
