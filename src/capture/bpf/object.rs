//! Makes the maps of the compiled probes, and hands their programs to the kernel.
//!
//! aya's own loader parses all of the kernel's types, twice, and can load neither a call of `bpf_rdonly_cast` nor a
//! program for `uprobe_multi` links. So its parser and relocations are used here without it.

use super::command::{self, BTF_LOAD, LICENCE, PROGRAM_LOAD, RAW_TRACEPOINT_PROGRAM, create, instruction, pair};
use super::kernel_types::{self, BTF_PATH, KernelTypes};
use super::layout::CAST_PLACEHOLDER;
use super::processor::{self, OBJECT, OLDEST_KERNEL};
use anyhow::{Context, Result, anyhow};
use aya::Btf;
use aya::maps::MapData;
use aya_obj::btf::{BtfFeatures, BtfKind};
use aya_obj::{EbpfSectionKind, Function, Object};
use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

const LOG_SIZE: usize = 16 << 20;
const CALL: u8 = 0x85;
/// As the source register of a call, this says that it names a function of the kernel by its id among the types.
const KERNEL_FUNCTION: u8 = 2;

/// What the kernel must know of a program's use before it checks it.
#[derive(Clone, Copy, Default)]
pub struct Use {
    pub program_type: u32,
    pub attach_type: u32,
    /// The id of the kernel's type that describes the program's arguments, or zero.
    pub hook: u32,
}

/// The ids of the kernel's types for the arguments of typed programs.
pub struct Hooks {
    pub tasks: u32,
    pub fork: u32,
    /// As before Linux 6.2, threads keep parts of the counts of resident pages. That needs one more hook.
    pub counts_pages_by_thread: bool,
}

/// The programs, bound to their maps and to this kernel.
pub struct Code {
    types: OwnedFd,
    object: Object,
    pub hooks: Hooks,
}

/// The ids that `bpf_rdonly_cast` needs, of itself and of a struct, if the kernel accepts such a call. One that has the
/// function still refuses while its JIT compiler is off.
fn cast_ids(kernel: &KernelTypes) -> Option<(u32, u32)> {
    let (function, word_type) = (kernel.function("bpf_rdonly_cast")?, kernel.structure("timespec64")?);
    let (set_register, exit) = (0xb7, 0x95);
    let code = [
        instruction(set_register, 1, 0, 0),
        instruction(set_register, 2, 0, word_type),
        instruction(CALL, 0, KERNEL_FUNCTION, function),
        instruction(set_register, 0, 0, 0),
        instruction(exit, 0, 0, 0),
    ];
    (processor::casts_are_safe(kernel) && command::accepts(RAW_TRACEPOINT_PROGRAM, &code))
        .then_some((function, word_type))
}

/// What the programs need to know of this kernel's types.
struct Kernel {
    named_types: Btf,
    casts: Option<(u32, u32)>,
    hooks: Hooks,
}

impl Kernel {
    fn read() -> Result<Self> {
        let understand = |btf: &[u8]| {
            let types = KernelTypes::index(btf)?;
            let named_types = types.named_in(OBJECT)?;
            let hooks = Hooks {
                tasks: types.function("bpf_iter_task")?,
                fork: types.typedef("btf_trace_sched_process_fork")?,
                counts_pages_by_thread: named_types.id_by_type_name_kind("task_rss_stat", BtfKind::Struct).is_ok(),
            };
            Some(Self { named_types, casts: cast_ids(&types), hooks })
        };
        let kernel = kernel_types::with_bytes(understand).with_context(|| format!("cannot read {BTF_PATH}"))?;
        kernel.with_context(|| format!("{BTF_PATH} is not understood; use --source perf"))
    }
}

fn create_maps(object: &Object, lengths: &[(&str, u32)]) -> Result<HashMap<String, MapData>> {
    let create = |(name, map): (&String, &aya_obj::Map)| {
        let length = lengths.iter().find(|length| length.0 == name).map_or(map.max_entries(), |length| length.1);
        let plain =
            aya_obj::Map::new_from_params(map.map_type(), map.key_size(), map.value_size(), length, map.map_flags());
        Ok((name.clone(), MapData::create(plain, name, None)?))
    };
    let maps: Result<_> = object.maps.iter().map(create).collect();
    maps.context("the probes do not load here; try a smaller --buffer-size")
}

impl Code {
    /// `constants` gives values to the probes' settings, and `lengths` to the maps whose length is not fixed.
    pub fn bind(constants: &[(&str, &[u8])], lengths: &[(&str, u32)]) -> Result<(Self, HashMap<String, MapData>)> {
        let mut object = Object::parse(OBJECT)?;
        // Clearing the maps' memory takes about as long as reading the types, so the two are done at once.
        let reader = std::thread::Builder::new().spawn(Kernel::read);
        let maps = create_maps(&object, lengths);
        let kernel = reader.ok().and_then(|reader| reader.join().ok()).unwrap_or_else(Kernel::read);
        let (maps, Kernel { named_types, casts, hooks }) = (maps?, kernel?);

        let word_type = casts.map_or(0, |ids| ids.1).to_ne_bytes();
        let constants = constants.iter().copied().chain([("word_type", &word_type[..])]);
        object.patch_map_data(constants.map(|(name, value)| (name, (value, true))).collect())?;
        // The probes' types use nothing that Linux 5.17 lacks.
        let features = BtfFeatures::new(true, true, true, false, true, true, true, false);
        let types = object.fixup_and_sanitize_btf(&features)?.context("the probes lack their types")?.to_bytes();
        // SAFETY: the one address is of `types`.
        let types = unsafe { create(BTF_LOAD, &mut [types.as_ptr() as u64, 0, types.len() as u64]) }?;
        object.relocate_btf(&named_types)?;

        let described = std::mem::take(&mut object.maps);
        for (name, map) in described.iter().filter(|(_, map)| !map.data().is_empty()) {
            command::set_only_value(&maps[name], map.data(), map.section_kind() == EbpfSectionKind::Rodata)?;
        }
        let bound = described.iter().map(|(name, map)| (name.as_str(), maps[name].fd().as_fd().as_raw_fd(), map));
        let sections = object.functions.keys().map(|key| key.0).collect();
        object.relocate_maps(bound, &sections)?;
        object.relocate_calls(&sections)?;

        // Without casts the verifier drops these calls unread, since `word_type` rules them out.
        if let Some((function, _)) = casts {
            let all = object.functions.values_mut().flat_map(|function| &mut function.instructions);
            for call in all.filter(|it| it.code == CALL && it.src_reg() == 0 && it.imm == CAST_PLACEHOLDER) {
                call.set_src_reg(KERNEL_FUNCTION);
                call.imm = function as i32;
            }
        }
        Ok((Self { types, object, hooks }, maps))
    }

    /// Has the kernel check and compile one program.
    pub fn load(&self, name: &str, usage: Use) -> Result<OwnedFd> {
        let program = self.object.programs.get(name).with_context(|| format!("there is no probe {name}"))?;
        let function = &self.object.functions[&program.function_key()];
        // A log slows the verifier, so it is asked for only once that has refused.
        self.load_function(function, name, usage, &mut []).or_else(|_| {
            let mut log = vec![0; LOG_SIZE];
            self.load_function(function, name, usage, &mut log).map_err(|error| refused(name, &error, &log))
        })
    }

    fn load_function(&self, function: &Function, name: &str, usage: Use, log: &mut [u8]) -> io::Result<OwnedFd> {
        let parts = function.func_info.func_info_bytes();
        let mut short_name = [[0; 8]; 2];
        short_name.as_flattened_mut()[..15].iter_mut().zip(name.bytes()).for_each(|(to, from)| *to = from);
        // The start of `bpf_attr` for this command: type and length, code, licence, log, flags, name, attach type, the
        // BTF with its list of functions, no list of lines, and the hook.
        let mut attributes = [
            pair(usage.program_type, function.instructions.len() as u32),
            function.instructions.as_ptr() as u64,
            LICENCE.as_ptr() as u64,
            pair((!log.is_empty()).into(), log.len() as u32),
            if log.is_empty() { 0 } else { log.as_mut_ptr() as u64 },
            0,
            u64::from_ne_bytes(short_name[0]),
            u64::from_ne_bytes(short_name[1]),
            pair(0, usage.attach_type),
            pair(self.types.as_raw_fd() as u32, function.func_info_rec_size as u32),
            parts.as_ptr() as u64,
            (parts.len() / function.func_info_rec_size.max(1)) as u64,
            0,
            pair(0, usage.hook),
        ];
        // SAFETY: each address is of a buffer that is borrowed or made above, and comes with its length.
        unsafe { create(PROGRAM_LOAD, &mut attributes) }
    }
}

/// Explains why a program did not load. The verifier's log can run to megabytes, and its last lines have the reason.
fn refused(program: &str, error: &io::Error, log: &[u8]) -> anyhow::Error {
    let log = String::from_utf8_lossy(log.split(|&byte| byte == 0).next().unwrap_or_default());
    if std::env::var_os("WALLPROF_VERIFIER_LOG").is_some() {
        eprint!("{log}");
    }
    let is_statistics =
        |line: &str| ["processed ", "stack depth", "verification time"].iter().any(|s| line.starts_with(s));
    let reason =
        log.lines().rfind(|line| !line.is_empty() && !is_statistics(line)).map_or(error.to_string(), str::to_owned);
    anyhow!(
        "the kernel refused the probe {program} ({reason}); it needs Linux {OLDEST_KERNEL} or later, without lockdown"
    )
}
