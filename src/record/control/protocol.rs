//! The lines that cross the socket.

use anyhow::{Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::io::{self, Write};

pub const VERSION: u64 = 1;
pub const LONGEST_REQUEST: usize = 4096;
pub const LONGEST_REPLY: u64 = 1 << 20;
const LONGEST_MARK: usize = 256;

/// A request from a client.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum Command {
    Start,
    Stop,
    Reset,
    Free,
    Status,
    Mark {
        name: String,
    },
    Dump {
        #[serde(default)]
        reset: bool,
    },
    /// The client has saved the dump that it asked to be reset.
    Confirm,
}

/// Whether a profiler records. `Stopped` still holds its data, and `Off` holds none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Off,
    Running,
    Stopped,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Running => "running",
            Self::Stopped => "stopped",
        }
    }
}

/// What every successful reply says about the profiler.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub state: State,
    /// The size of the recorded data, as a dump would hold it.
    pub buffer_bytes: u64,
    /// The process that serves the socket.
    pub pid: u32,
    pub recorder_pid: Option<u32>,
    /// What the recording lacks, and why it stopped by itself.
    pub notes: Vec<String>,
}

/// The answer to one request.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// This many bytes of a recording follow the line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    #[serde(flatten)]
    pub status: Option<Status>,
}

pub fn send(mut out: impl Write, message: &impl Serialize) -> io::Result<()> {
    #[derive(Serialize)]
    struct Versioned<T> {
        version: u64,
        #[serde(flatten)]
        message: T,
    }
    let mut line = serde_json::to_vec(&Versioned { version: VERSION, message })?;
    line.push(b'\n');
    out.write_all(&line)
}

pub fn parse_request(line: &[u8]) -> Result<Command> {
    let malformed =
        |error| anyhow!(r#"malformed request ({error}); send a line like {{"version":1,"command":"status"}}"#);
    let request: Value = serde_json::from_slice(line).map_err(malformed)?;
    match &request["version"] {
        Value::Null => bail!(r#"the request has no version; add "version":{VERSION}"#),
        version => {
            ensure!(*version == VERSION, "this wallprof speaks version {VERSION} of the protocol, not {version}")
        }
    }
    let command = serde_json::from_value(request).map_err(malformed)?;
    if let Command::Mark { name } = &command {
        // `--time` would read a name such as `a..b` or `5s` as a span or a time.
        let is_time = name.trim_end_matches(char::is_alphabetic).trim_end().parse::<f64>().is_ok();
        let is_usable = (1..=LONGEST_MARK).contains(&name.len()) && !name.contains("..") && name.trim() == name;
        ensure!(
            is_usable && !is_time,
            "give the mark a name of 1 to {LONGEST_MARK} bytes that is no time and has no `..`"
        );
    }
    Ok(command)
}
