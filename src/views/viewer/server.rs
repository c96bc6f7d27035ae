//! Serves one page on loopback, to whoever knows its path.

use anyhow::{Context, Result, anyhow};
use ring::rand::{SecureRandom, SystemRandom};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

/// Browsers send the cookies of every other server on this host, which can be many.
const LONGEST_REQUEST: u64 = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(30);
const HEADERS: &str = "Cache-Control: no-store\r\nConnection: close\r\nReferrer-Policy: no-referrer\r\n\
    X-Content-Type-Options: nosniff\r\nContent-Security-Policy: frame-ancestors 'none'\r\n\
    Cross-Origin-Resource-Policy: same-origin\r\n";
const TEXT: &str = "Content-Type: text/plain\r\n";

/// A small HTTP server. Its paths are random, since any user of this machine can connect to loopback.
pub struct Server {
    listener: TcpListener,
    port: u16,
    path: String,
    /// Every user can read a browser's command line, so the path that goes there leads to the page only once.
    launch_path: String,
    is_launched: AtomicBool,
}

fn secret_path() -> Result<String> {
    let mut bytes = [0; 16];
    SystemRandom::new().fill(&mut bytes).map_err(|_| anyhow!("the kernel gave no random numbers"))?;
    Ok(format!("/{:032x}", u128::from_le_bytes(bytes)))
}

/// Compares in a time that does not depend on where the two differ, so that timing gives nothing away.
fn is_secret(guess: &str, secret: &str) -> bool {
    guess.len() == secret.len() && guess.bytes().zip(secret.bytes()).fold(0, |all, (a, b)| all | (a ^ b)) == 0
}

/// Whether a `Host` header names this machine. A site that points its own name at 127.0.0.1 still sends that name, and
/// is refused. Any port is allowed, for `ssh -L`.
fn is_loopback(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    name == "127.0.0.1" || name.eq_ignore_ascii_case("localhost")
}

impl Server {
    pub fn bind(port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
        let (port, is_launched) = (listener.local_addr()?.port(), AtomicBool::new(false));
        Ok(Self { listener, port, path: secret_path()?, launch_path: secret_path()?, is_launched })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn address(&self) -> String {
        format!("http://127.0.0.1:{}{}", self.port, self.path)
    }

    pub fn launch_address(&self) -> String {
        format!("http://127.0.0.1:{}{}", self.port, self.launch_path)
    }

    /// Serves the page until the process ends. Each connection has a thread, since browsers open spare ones and leave
    /// them silent.
    pub fn serve(&self, page: &[u8]) -> ! {
        thread::scope(|scope| {
            loop {
                match self.listener.accept() {
                    Ok((stream, _)) => drop(thread::Builder::new().spawn_scoped(scope, || self.answer(stream, page))),
                    // We are probably out of descriptors, until some connection ends.
                    Err(_) => thread::sleep(Duration::from_millis(50)),
                }
            }
        })
    }

    fn answer(&self, mut stream: TcpStream, page: &[u8]) -> io::Result<()> {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let lines = BufReader::new((&stream).take(LONGEST_REQUEST)).split(b'\n');
        let lines = lines.map(|line| line.map(|line| String::from_utf8_lossy(&line).trim_end().to_owned()));
        let head: Vec<String> =
            lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty)).collect::<Result<_, _>>()?;
        let mut words = head.first().map_or("", String::as_str).split(' ');
        let (method, path) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let fields = head.iter().skip(1).filter_map(|line| line.split_once(':'));
        let hosts = Vec::from_iter(fields.filter(|(name, _)| name.eq_ignore_ascii_case("host")));

        let moved = format!("Location: {}\r\n", self.path);
        let (status, headers, body): (_, _, &[u8]) = if !matches!(hosts[..], [(_, host)] if is_loopback(host.trim())) {
            ("403 Forbidden", TEXT, b"wallprof answers only to 127.0.0.1 and localhost\n")
        } else if !matches!(method, "GET" | "HEAD") {
            ("405 Method Not Allowed", "Allow: GET, HEAD\r\n", b"")
        } else if is_secret(path, &self.path) {
            ("200 OK", "Content-Type: text/html; charset=utf-8\r\n", page)
        } else if is_secret(path, &self.launch_path) && !self.is_launched.swap(true, Ordering::Relaxed) {
            ("303 See Other", &moved, b"")
        } else {
            ("404 Not Found", TEXT, b"use the address that `wallprof view` printed\n")
        };
        let head = format!("HTTP/1.1 {status}\r\n{HEADERS}{headers}Content-Length: {}\r\n\r\n", body.len());
        stream.write_all(head.as_bytes())?;
        stream.write_all(if method == "HEAD" { b"" } else { body })
    }
}
