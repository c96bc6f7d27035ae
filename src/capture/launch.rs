//! Starts the target in two steps, so that sources can attach before it runs its first instruction.

use super::Signals;
use super::system::check;
use std::ffi::{CString, OsStr, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Why the command did not start.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error("cannot run {0:?}: command not found; check its spelling and PATH")]
    NotFound(OsString),
    #[error("cannot run {0:?}: its interpreter or loader is missing; check its first line, or `readelf -l`")]
    InterpreterMissing(PathBuf),
    #[error("cannot run {0:?}: {1}; check that it is a program and has execute permission")]
    NotExecutable(PathBuf, io::Error),
    #[error("cannot start a process: {0}; check `ulimit -n` and `ulimit -u`")]
    Resources(#[from] io::Error),
}

impl LaunchError {
    /// The status with which a shell would exit, or 125 where the fault is not the command's.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::NotFound(_) | Self::InterpreterMissing(_) => 127,
            Self::NotExecutable(..) => 126,
            Self::Resources(_) => 125,
        }
    }
}

/// A child that waits for [`Child::release`]. If it is dropped first, or we die, it exits without running anything.
pub struct Child {
    pub pid: u32,
    program: PathBuf,
    /// A byte written here lets the child call `exec`.
    gate: Option<PipeWriter>,
    /// It yields `errno` if `exec` fails, and is closed if it succeeds.
    failure: PipeReader,
}

fn c_string(text: &OsStr) -> io::Result<CString> {
    Ok(CString::new(text.as_bytes())?)
}

fn is_executable(path: &Path) -> bool {
    // SAFETY: the pointer is to a live string that ends in NUL.
    c_string(path.as_ref()).is_ok_and(|path| unsafe { libc::access(path.as_ptr(), libc::X_OK) } == 0)
}

/// Searches PATH as `execvp` would. Doing that before the fork keeps the failed attempts out of the recording.
pub fn find_program(name: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(PathBuf::from(name)).filter(|path| !matches!(path.try_exists(), Ok(false)));
    }
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let candidates = std::env::split_paths(&folders).map(|folder| Path::new(".").join(folder).join(name));
    let files: Vec<_> = candidates.filter(|path| path.is_file()).collect();
    files.iter().find(|path| is_executable(path)).or(files.first()).cloned()
}

impl Child {
    pub fn prepare(command: &[OsString], signals: &Signals) -> Result<Self, LaunchError> {
        let name = command.first().cloned().unwrap_or_default();
        let program = find_program(&name).ok_or(LaunchError::NotFound(name))?;
        let path = c_string(program.as_ref())?;
        let words = command.iter().map(|word| c_string(word)).collect::<io::Result<Vec<_>>>()?;
        let argv: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
        let ((gate_exit, gate), (failure, failure_entry)) = (io::pipe()?, io::pipe()?);
        // SAFETY: the child calls only async-signal-safe functions, on memory made before the fork, and never returns.
        let pid = unsafe {
            let pid = check(libc::fork())?;
            if pid == 0 {
                libc::close(gate.as_raw_fd());
                // Our tracer is this child's sibling, which Yama's scope 1 admits only by invitation.
                libc::prctl(libc::PR_SET_PTRACER, libc::getppid() as libc::c_ulong);
                let mut byte = 0u8;
                libc::write(failure_entry.as_raw_fd(), (&raw const byte).cast(), 1);
                if libc::read(gate_exit.as_raw_fd(), (&raw mut byte).cast(), 1) == 1 {
                    libc::prctl(libc::PR_SET_PTRACER, 0 as libc::c_ulong);
                    // Rust's start-up code ignores SIGPIPE, and `exec` would pass that on.
                    libc::signal(libc::SIGPIPE, libc::SIG_DFL);
                    libc::sigprocmask(libc::SIG_SETMASK, &signals.original_mask, std::ptr::null_mut());
                    libc::execvp(path.as_ptr(), argv.as_ptr());
                    libc::write(failure_entry.as_raw_fd(), libc::__errno_location().cast(), size_of::<i32>());
                }
                libc::_exit(127);
            }
            // If we inherited SIG_IGN, the kernel would throw the child's status away.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            pid
        };
        drop(failure_entry);
        let mut child = Self { pid: pid as u32, program, gate: Some(gate), failure };
        // The child writes one byte once it has allowed our tracer to attach.
        child.failure.read_exact(&mut [0])?;
        Ok(child)
    }

    /// Lets the child run the command. Returns once `exec` has succeeded or failed.
    pub fn release(&mut self) -> Result<(), LaunchError> {
        if let Some(mut gate) = self.gate.take() {
            gate.write_all(&[1])?;
        }
        let mut errno = [0; size_of::<i32>()];
        if self.failure.read_exact(&mut errno).is_err() {
            return Ok(());
        }
        self.reap(true);
        Err(match i32::from_ne_bytes(errno) {
            libc::ENOENT => LaunchError::InterpreterMissing(self.program.clone()),
            errno => LaunchError::NotExecutable(self.program.clone(), io::Error::from_raw_os_error(errno)),
        })
    }

    /// Looks without reaping. While one of our threads traces the child, `wait4` would take its ptrace stops too.
    fn has_ended(&self) -> Option<bool> {
        // SAFETY: zeroes are a valid `siginfo_t`, and the pointer is to a live one.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            check(libc::waitid(libc::P_PID, self.pid, &mut info, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT))
                .ok()?;
            Some(matches!(info.si_code, libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED))
        }
    }

    /// The child's wait status and resource usage, once it has ended.
    pub fn reap(&mut self, block: bool) -> Option<(i32, libc::rusage)> {
        while !self.has_ended()? {
            block.then(|| std::thread::sleep(std::time::Duration::from_millis(1)))?;
        }
        let mut status = 0;
        // SAFETY: zeroes are a valid `rusage`, and both pointers are to live values.
        unsafe {
            let mut usage = std::mem::zeroed();
            let ended = libc::wait4(self.pid as i32, &mut status, if block { 0 } else { libc::WNOHANG }, &mut usage);
            (ended > 0).then_some((status, usage))
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.gate.take().is_some() {
            self.reap(true);
        }
    }
}
