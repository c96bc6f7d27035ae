//! What perf noted about the machine, the command and the mapped files.

use super::attributes::Attributes;
use super::fields::Fields;
use crate::arch::{self, Processor};
use crate::events::perf::{HEADER_LEN, Header};
use rustc_hash::FxHashMap;

const BUILD_IDS: u64 = 2;
const HOST: u64 = 3;
const KERNEL_RELEASE: u64 = 4;
const ARCHITECTURE: u64 = 6;
const COMMAND_LINE: u64 = 11;
const EVENT_NAMES: u64 = 12;
const STAT: u64 = 19;
const DIRECTORY: u64 = 24;
const CLOCK: u64 = 29;
const USED: [u64; 9] =
    [BUILD_IDS, HOST, KERNEL_RELEASE, ARCHITECTURE, COMMAND_LINE, EVENT_NAMES, STAT, DIRECTORY, CLOCK];
const BUILD_ID_HAS_LEN: u16 = 1 << 15;
const FILE_LIMIT: usize = 1 << 18;
const WORD_LIMIT: u32 = 1 << 20;

/// A build id, padded with zeros. perf keeps 20 bytes at most, and old versions pad a shorter id without saying so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BuildId([u8; 20]);

impl BuildId {
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let padded = std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
        (padded != [0; 20]).then_some(Self(padded))
    }

    /// In hexadecimal, at each length that linkers use and that the padding allows.
    pub fn spellings(self) -> impl Iterator<Item = String> {
        let lengths = [20, 16, 8].into_iter().filter(move |&len| self.0[len..].iter().all(|&byte| byte == 0));
        lengths.map(move |len| self.0[..len].iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

/// The optional sections of a file, which perf calls features.
#[derive(Default)]
pub struct Features {
    pub host: String,
    pub kernel_release: String,
    pub architecture: String,
    /// The command line of perf itself, which ends with the recorded command.
    pub command_line: Vec<String>,
    /// Add it to an event's time for nanoseconds since 1970.
    pub clock_offset: Option<u64>,
    /// `perf record -k mono` chose the clock that jitdump files use.
    pub has_monotonic_clock: bool,
    /// Set for the kinds of file that as a rule hold no samples.
    pub why_no_samples: Option<&'static str>,
    /// The build id of each path. It is `None` where one path stood for several files, as it can with containers.
    build_ids: FxHashMap<Box<[u8]>, Option<BuildId>>,
}

impl Features {
    pub fn is_used(number: u64) -> bool {
        USED.contains(&number)
    }

    pub fn add(&mut self, number: u64, bytes: &[u8], attributes: &mut Attributes) -> Option<()> {
        let mut fields = Fields(bytes);
        match number {
            BUILD_IDS => {
                while !fields.0.is_empty() {
                    let header = Header::from_word(fields.u64()?);
                    self.add_build_id(header, fields.bytes(header.len.checked_sub(HEADER_LEN)?)?)?;
                }
            }
            HOST => self.host = fields.string()?,
            KERNEL_RELEASE => self.kernel_release = fields.string()?,
            ARCHITECTURE => self.architecture = fields.string()?,
            COMMAND_LINE => {
                self.command_line =
                    (0..fields.u32()?.min(WORD_LIMIT)).map(|_| fields.string()).collect::<Option<_>>()?;
            }
            EVENT_NAMES => {
                let (count, attribute_len) = (fields.u32()?, fields.u32()?);
                for index in 0..count as usize {
                    fields.bytes(attribute_len as usize)?;
                    let (ids, name) = (fields.u32()?, fields.string()?);
                    fields.bytes(8 * ids as usize)?;
                    attributes.name_by_position(index, name);
                }
            }
            STAT => {
                self.why_no_samples = Some("it comes from `perf stat record`, and holds no samples; use `perf record`")
            }
            DIRECTORY => {
                self.why_no_samples = Some(
                    "it is one part of a folder from `perf record --threads`; run `perf inject -i FOLDER -o JOINED`, and open JOINED/data",
                );
            }
            CLOCK => {
                let (_version, clock) = (fields.u32()?, fields.u32()?);
                self.has_monotonic_clock = clock == arch::linux::CLOCK_MONOTONIC as u32;
                self.clock_offset = Some(fields.u64()?.wrapping_sub(fields.u64()?));
            }
            _ => {}
        }
        Some(())
    }

    pub fn add_build_id(&mut self, header: Header, body: &[u8]) -> Option<()> {
        let mut fields = Fields(body);
        let (_pid, id) = (fields.u32()?, fields.bytes(24)?);
        let len = if header.misc & BUILD_ID_HAS_LEN == 0 { 20 } else { id[20].min(20) };
        self.set_build_id(fields.until_nul(), &id[..len.into()]);
        Some(())
    }

    pub fn set_build_id(&mut self, path: &[u8], id: &[u8]) {
        if let Some(id) = BuildId::new(id).filter(|_| self.build_ids.len() < FILE_LIMIT) {
            self.build_ids.entry(path.into()).or_insert(Some(id)).take_if(|known| *known != id);
        }
    }

    pub fn build_id(&self, path: &[u8]) -> Option<BuildId> {
        self.build_ids.get(path).copied().flatten()
    }

    /// `None` if the file is from a processor that this build does not know.
    pub fn processor(&self) -> Option<&'static Processor> {
        arch::by_name(&self.architecture)
    }
}
