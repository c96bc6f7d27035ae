//! Serves the control socket. Each connection has a thread, so that a stalled client holds up no other.

use super::protocol::{self, Command, LONGEST_REQUEST, Reply, Status};
use super::socket::SocketFile;
use crate::capture::system;
use anyhow::{Context, Result, anyhow, bail};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const MOST_CONNECTIONS: usize = 64;
const TIME_FOR_A_LINE: Duration = Duration::from_secs(3);
/// How long a client may take to read the next bytes of a dump, or to confirm it.
const TIME_FOR_A_DUMP: Duration = Duration::from_secs(30);
const TIME_FOR_A_TURN: Duration = Duration::from_secs(5);

/// A whole recording of all that was kept up to one moment.
pub struct Snapshot {
    pub bytes: u64,
    pub data: Box<dyn Read>,
    /// Stands for that moment in a later call to `discard`.
    pub position: u64,
}

/// What a socket controls. Each call has taken effect when it returns.
pub trait Controlled: Send + Sync {
    fn start(&self) -> Result<()>;
    fn stop(&self) -> Result<()>;
    fn free(&self) -> Result<()>;
    fn mark(&self, name: String) -> Result<()>;
    fn status(&self) -> Status;
    fn snapshot(&self) -> Result<Snapshot>;
    /// Drops all that came before a snapshot's position.
    fn discard(&self, position: u64) -> Result<()>;

    fn reset(&self) -> Result<()> {
        self.discard(self.snapshot()?.position)
    }
}

/// A listening control socket. Dropping it removes the socket's file.
pub struct Server {
    _file: SocketFile,
    listener: UnixListener,
}

struct Shared {
    controlled: Arc<dyn Controlled>,
    is_handing_over: AtomicBool,
}

/// The right to read or drop data. Two clients that both reset would otherwise get the same rows.
struct Turn<'a>(&'a AtomicBool);

impl Shared {
    fn take_turn(&self) -> Result<Turn<'_>> {
        let asked = Instant::now();
        while self.is_handing_over.swap(true, Ordering::Acquire) {
            if asked.elapsed() > TIME_FOR_A_TURN {
                bail!("another client is in the middle of a dump; try again");
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(Turn(&self.is_handing_over))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Release);
    }
}

impl Server {
    /// Makes the socket, where clients wait until `serve`. Call it before any thread starts, since it changes the
    /// process's umask for a moment.
    pub fn bind(path: &Path) -> Result<Self> {
        SocketFile::bind(path).map(|(_file, listener)| Self { _file, listener })
    }

    pub fn serve(&self, controlled: Arc<dyn Controlled>) -> Result<()> {
        let listener = self.listener.try_clone().context("cannot listen; raise `ulimit -n`")?;
        let shared = Arc::new(Shared { controlled, is_handing_over: AtomicBool::new(false) });
        let accept = move || {
            for stream in listener.incoming() {
                match stream {
                    Ok(stream) => admit(stream, &shared),
                    // We are probably out of descriptors, until some connection closes.
                    Err(_) => std::thread::sleep(Duration::from_millis(100)),
                }
            }
        };
        std::thread::Builder::new().name("control".into()).spawn(accept).context("cannot start a thread")?;
        Ok(())
    }
}

fn refuse(stream: &UnixStream, error: &anyhow::Error) -> io::Result<()> {
    protocol::send(stream, &Reply { error: Some(format!("{error:#}")), ..Reply::default() })
}

fn admit(stream: UnixStream, shared: &Arc<Shared>) {
    let _ = if !system::peer_is_us_or_root(&stream) {
        refuse(&stream, &anyhow!("this profiler obeys only its own user and root; run this as one of them"))
    } else if Arc::strong_count(shared) > MOST_CONNECTIONS {
        refuse(&stream, &anyhow!("{MOST_CONNECTIONS} clients are connected already; close some, and try again"))
    } else {
        let shared = shared.clone();
        let connection = Connection { stream: BufReader::new(stream) };
        std::thread::Builder::new().name("client".into()).spawn(move || connection.serve(&shared)).map(drop)
    };
}

struct Connection {
    stream: BufReader<UnixStream>,
}

impl Connection {
    fn serve(mut self, shared: &Shared) -> io::Result<()> {
        self.stream.get_ref().set_write_timeout(Some(TIME_FOR_A_DUMP))?;
        loop {
            let line = match self.read_line(None) {
                Ok(Some(line)) => line,
                Ok(None) => return Ok(()),
                Err(error) => return refuse(self.stream.get_ref(), &error),
            };
            let controlled = &shared.controlled;
            let done = protocol::parse_request(&line).and_then(|command| match command {
                Command::Start => controlled.start().map(|()| None),
                Command::Stop => controlled.stop().map(|()| None),
                Command::Status => Ok(None),
                Command::Mark { name } => controlled.mark(name).map(|()| None),
                Command::Reset => shared.take_turn().and_then(|_turn| controlled.reset()).map(|()| None),
                Command::Free => shared.take_turn().and_then(|_turn| controlled.free()).map(|()| None),
                Command::Dump { reset } => Ok(Some((shared.take_turn()?, controlled.snapshot()?, reset))),
                Command::Confirm => bail!("there is nothing to confirm; it follows a dump with reset"),
            });
            match done {
                Ok(None) => self.agree(shared, None)?,
                Ok(Some((_turn, snapshot, reset))) => self.hand_over(shared, snapshot, reset)?,
                Err(error) => refuse(self.stream.get_ref(), &error)?,
            }
        }
    }

    fn agree(&self, shared: &Shared, bytes: Option<u64>) -> io::Result<()> {
        let status = Some(shared.controlled.status());
        protocol::send(self.stream.get_ref(), &Reply { ok: true, error: None, bytes, status })
    }

    /// Sends a dump. With `reset`, its data is then discarded, but only if the client confirms.
    fn hand_over(
        &mut self,
        shared: &Shared,
        Snapshot { bytes, mut data, position }: Snapshot,
        reset: bool,
    ) -> io::Result<()> {
        self.agree(shared, Some(bytes))?;
        io::copy(&mut data, self.stream.get_mut())?;
        drop(data);
        if !reset {
            return Ok(());
        }
        let answer = self.read_line(Some(TIME_FOR_A_DUMP)).ok().flatten();
        if answer.and_then(|line| protocol::parse_request(&line).ok()) != Some(Command::Confirm) {
            refuse(self.stream.get_ref(), &anyhow!("the dump was not confirmed, so its data is kept"))?;
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        match shared.controlled.discard(position) {
            Ok(()) => self.agree(shared, None),
            Err(error) => refuse(self.stream.get_ref(), &error),
        }
    }

    /// Waits `patience` for the line to begin, or for ever. `None` if the client hung up between lines.
    fn read_line(&mut self, patience: Option<Duration>) -> Result<Option<Vec<u8>>> {
        let (mut line, mut deadline) = (Vec::new(), patience.map(|patience| Instant::now() + patience));
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            self.stream.get_ref().set_read_timeout(left.map(|left| left.max(Duration::from_micros(1))))?;
            let piece = match self.stream.fill_buf() {
                Ok([]) => return Ok(Some(line).filter(|line| !line.is_empty())),
                Ok(piece) => piece,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(_) => {
                    bail!("the request stalled; send it whole within {TIME_FOR_A_LINE:?}, and end it with a newline")
                }
            };
            let end = piece.iter().position(|&byte| byte == b'\n');
            let len = end.map_or(piece.len(), |end| end + 1);
            if line.is_empty() {
                deadline = Some(Instant::now() + TIME_FOR_A_LINE);
            }
            line.extend(&piece[..len]);
            self.stream.consume(len);
            if line.len() > LONGEST_REQUEST {
                bail!("the request is too long; keep it within {LONGEST_REQUEST} bytes");
            } else if end.is_some() {
                return Ok(Some(line));
            }
        }
    }
}
