//! `wallprof readprofile`.

use super::ctl::{DEFAULT_SOCKET, connect};
use crate::capture::procfs;
use crate::formats::proc_profile::{ProcProfile, STEP, SystemMap};
use crate::formats::{self, Options};
use crate::profile::Profile;
use crate::query::{self, Filter, Measure, Quality, Query};
use crate::resolve::KernelSymbols;
use crate::views::caveats::caveats;
use crate::views::console::{print_caveats, to_stdout};
use crate::views::readprofile::{self, Layout, Listing};
use anyhow::{Context, Result, bail};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const LIVE: &str = "/proc/profile";

#[derive(clap::Args)]
#[command(version)]
pub struct Args {
    /// The kernel's symbols, for a file in the form of /proc/profile [default: /proc/kallsyms or /boot/System.map]
    #[arg(short, long, value_name = "FILE")]
    mapfile: Option<PathBuf>,
    /// /proc/profile, a copy of it, or a recording [default: /proc/profile, else the daemon]
    #[arg(short, long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Read from the daemon at this socket
    #[arg(long, value_name = "PATH", conflicts_with = "profile")]
    socket: Option<PathBuf>,
    /// Set the timer multiplier of /proc/profile, and clear it
    #[arg(short = 'M', long, value_name = "N", conflicts_with = "socket", value_parser = super::values::number(0..=u32::MAX))]
    multiplier: Option<u32>,
    /// Print only the sampling step
    #[arg(short, long)]
    info: bool,
    /// Add each function's address
    #[arg(short, long)]
    verbose: bool,
    /// Also list the map's functions that have no ticks
    #[arg(short, long)]
    all: bool,
    /// Print each counter
    #[arg(short = 'b', long)]
    histbin: bool,
    /// Print each counter under its function's row
    #[arg(short = 's', long)]
    counters: bool,
    /// Clear /proc/profile or the daemon's data
    #[arg(short, long)]
    reset: bool,
    /// Do not guess the byte order
    #[arg(short, long)]
    no_auto: bool,
}

enum Data {
    Counters(ProcProfile),
    Recording(Box<Profile>),
}

pub fn run(args: Args) -> Result<ExitCode> {
    let path = args.profile.as_deref().unwrap_or(Path::new(LIVE));
    let daemon = match &args.socket {
        Some(socket) => Some(connect(socket)?),
        None if args.profile.is_some() || path.exists() || args.multiplier.is_some() => None,
        None => {
            Some(connect(DEFAULT_SOCKET).context("there is no /proc/profile, which needs the boot option profile=2")?)
        }
    };
    if args.reset || args.multiplier.is_some() {
        daemon.map_or_else(|| clear(path, args.multiplier), |mut daemon| daemon.reset().map(drop))?;
        return Ok(ExitCode::SUCCESS);
    }
    let data = match daemon {
        Some(mut daemon) => {
            let mut file = crate::record::scratch_file()?;
            daemon.dump(false, &mut file)?;
            Data::Recording(Profile::from_file(file)?.into())
        }
        None => read(path, !args.no_auto)?,
    };
    let listing = match data {
        Data::Counters(ProcProfile { step, .. }) if args.info => return print_step(step),
        Data::Recording(_) if args.info => return print_step(STEP),
        Data::Counters(profile) => list_counters(&profile, args.mapfile.as_deref(), path == Path::new(LIVE))?,
        Data::Recording(profile) => list_recording(&profile)?,
    };
    let layout =
        Layout { addresses: args.verbose, idle_functions: args.all, bins: args.histbin, counters: args.counters };
    to_stdout(|out| Ok(readprofile::write(&listing, layout, out)?))?;
    Ok(ExitCode::SUCCESS)
}

fn print_step(step: u32) -> Result<ExitCode> {
    to_stdout(|out| Ok(writeln!(out, "Sampling_step: {step}")?)).map(|()| ExitCode::SUCCESS)
}

/// Any write clears the counters, and one of four bytes is the multiplier too.
fn clear(path: &Path, multiplier: Option<u32>) -> Result<()> {
    if path != Path::new(LIVE) {
        bail!("only /proc/profile and the daemon can be cleared; leave out -p");
    }
    let bytes = multiplier.map_or(vec![0], |multiplier| multiplier.to_ne_bytes().into());
    let written = File::options().write(true).open(path).and_then(|mut file| file.write_all(&bytes));
    written.context("cannot write /proc/profile, which needs root and the boot option profile=2; few kernels take -M")
}

fn read(path: &Path, guesses_byte_order: bool) -> Result<Data> {
    formats::with_source(path, &formats::Progress::default(), |source| match ProcProfile::recognises(&source.head) {
        true => Ok(Data::Counters(ProcProfile::parse(&source.into_bytes()?, guesses_byte_order)?)),
        false => Ok(Data::Recording(formats::read(source, &Options::default())?.into())),
    })
}

/// A copy may come from another kernel, so a map that the user did not name must be of just the right size.
fn default_map(profile: &ProcProfile, is_live: bool) -> Result<SystemMap> {
    let release = procfs::kernel_setting("osrelease").unwrap_or_default();
    let paths = ["/proc/kallsyms".into(), format!("/boot/System.map-{release}"), "/boot/System.map".into()];
    let fits = |map: &SystemMap| {
        (map.text().end - map.text().start) / u64::from(profile.step) == profile.counters.len() as u64
    };
    let mut maps = paths.iter().filter_map(|path| SystemMap::open(path.as_ref()).ok());
    maps.find(fits).context(match is_live {
        true => "/proc/kallsyms hides its addresses (kernel.kptr_restrict); use sudo, or give -m a System.map",
        false => "no map on this machine fits the profile; give -m the System.map of the profiled kernel",
    })
}

fn list_counters(profile: &ProcProfile, map: Option<&Path>, is_live: bool) -> Result<Listing> {
    let map = map.map_or_else(|| default_map(profile, is_live), SystemMap::open)?;
    print_caveats(map.note.as_slice());
    let text_size = Some(map.text().end - map.text().start);
    Ok(Listing { functions: profile.functions(&map)?, unknown: profile.outside(), step: Some(profile.step), text_size })
}

/// Names are the recording's own. The running kernel adds sizes, for functions that it has at the same address.
fn list_recording(profile: &Profile) -> Result<Listing> {
    let query = Query::new(profile, Filter::default())?;
    let mut functions = query::kernel_ticks(&query, &query.weights(&Measure::Cpu)?)?;
    print_caveats(&caveats(&query, &Quality::new(&query, &[Measure::Cpu])?));
    let text = profile.catalog.runs.first().and_then(|run| run.kernel_text);
    let running = KernelSymbols::parse(fs::read_to_string("/proc/kallsyms").unwrap_or_default());
    if text.is_some() && running.text_range() == text {
        functions.iter_mut().for_each(|function| function.size = running.size_of(function.start, &function.name));
    }
    Ok(Listing { functions, unknown: 0, step: None, text_size: text.map(|(start, end)| end.saturating_sub(start)) })
}
