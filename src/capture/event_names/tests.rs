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
    ("power/events/energy-pkg.scale", "2.3283064365386962890625e-10"),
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
const BIG_LITTLE: &[(&str, &str)] = &[
    ("armv8_cortex_a55/type", "8"),
    ("armv8_cortex_a55/cpus", "0-3"),
    ("armv8_cortex_a55/format/event", "config:0-15"),
    ("armv8_cortex_a55/events/inst_retired", "event=0x0008"),
    ("armv8_cortex_a76/type", "9"),
    ("armv8_cortex_a76/cpus", "4-7"),
    ("armv8_cortex_a76/format/event", "config:0-15"),
    ("armv8_cortex_a76/events/inst_retired", "event=0x0008"),
    ("arm_dsu_0/type", "10"),
    ("arm_dsu_0/cpumask", "0"),
    ("arm_dsu_0/format/event", "config:0-31"),
    ("arm_dsu_0/events/cycles", "event=0x11"),
];
const TWO_SOCKETS: &[(&str, &str)] = &[
    ("uncore_imc_0/type", "20"),
    ("uncore_imc_0/cpumask", "0,28"),
    ("uncore_imc_0/events/clockticks", "config=0"),
    ("uncore_imc_0/events/cas_count_read", "config=0x304"),
    ("uncore_imc_0/events/cas_count_read.scale", "6.103515625e-5"),
    ("uncore_imc_0/events/cas_count_read.unit", "MiB"),
    ("uncore_imc_1/type", "21"),
    ("uncore_imc_1/cpumask", "0,28"),
    ("uncore_imc_1/events/clockticks", "config=0"),
    ("uncore_imc_1/events/cas_count_read", "config=0x304"),
    ("uncore_imc_1/events/cas_count_read.scale", "6.103515625e-5"),
    ("uncore_imc_1/events/cas_count_read.unit", "MiB"),
    ("uncore_imc_free_running_0/type", "22"),
    ("uncore_imc_free_running_0/cpumask", "0,28"),
    ("uncore_imc_free_running_0/events/clockticks", "config=0x10ff"),
    ("uncore_imc_free_running_0/events/odd", "config=1"),
    ("uncore_imc_free_running_0/events/odd.scale", "much"),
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
fn big_and_little_cores_are_told_from_the_unit_that_joins_them() {
    let machine = Machine::new(BIG_LITTLE);
    assert_eq!(machine.codes("cycles"), [(0, 8 << 32), (0, 9 << 32)]);
    assert_eq!(machine.codes("inst_retired"), [(8, 8), (9, 8)]);
    assert_eq!(machine.codes("arm_dsu/cycles/"), [(10, 0x11)]);
    assert!(machine.spec("arm_dsu/cycles/").is_machine_wide && !machine.spec("inst_retired").is_machine_wide);
    machine.refuses("armv8_cortex/inst_retired/", "armv8_cortex_a55, armv8_cortex_a76");
}

#[test]
fn the_instances_of_a_unit_are_summed_in_its_own_unit() {
    let machine = Machine::new(TWO_SOCKETS);
    for text in ["cas_count_read", "uncore_imc/cas_count_read/", "imc/CAS_COUNT_READ,name=reads/"] {
        let spec = machine.spec(text);
        assert_eq!(machine.codes(text), [(20, 0x304), (21, 0x304)]);
        assert!(spec.is_machine_wide && spec.counters.iter().all(|counter| counter.cpus == Some(vec![0, 28])));
        assert_eq!(spec.scale, Some(spec::Scale { factor: 64.0 / 1_048_576.0, unit: "MiB".into() }));
    }
    assert_eq!(machine.codes("uncore_imc_1/clockticks/"), [(21, 0)]);
    assert_eq!(machine.spec("uncore_imc/config=0x304/").scale, None);
    assert_eq!(Machine::new(INTEL).spec("power/energy-pkg/").scale.unwrap().factor, 2_f64.powi(-32));
    machine.refuses("clockticks", "uncore_imc/clockticks/, uncore_imc_free_running/clockticks/");
    machine.refuses("cas_count_read:u", "leave out :u");
    machine.refuses("odd", "not a number");
}

#[test]
fn modifiers_stay_in_names_that_need_them() {
    let specs = Machine::new(INTEL).pmus.parse_all(["cycles:u", "cycles:k", "instructions:u"].into_iter()).unwrap();
    assert_eq!(Vec::from_iter(specs.iter().map(|spec| &spec.name)), ["cycles:u", "cycles:k", "instructions"]);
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
    assert_eq!(cpu_list(&[0, 1, 2, 8, 10, 11]), "0-2,8,10-11");
    assert!(parse_cpu_list("\n").is_empty());
}
