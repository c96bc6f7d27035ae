//! A client for the servers of `DEBUGINFOD_URLS`.

use super::build_id::open_build;
use super::cache::Cache;
use anyhow::{Context, Result, ensure};
use std::cell::{OnceCell, RefCell};
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};
use ureq::Agent;
use ureq::http::{HeaderMap, HeaderName, HeaderValue};
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

const DEFAULT_SILENCE_SECONDS: u64 = 30;
const DEFAULT_DOWNLOAD_SECONDS: u64 = 900;
const DEFAULT_MAX_BYTES: u64 = 8 << 30;
const MAX_HEADERS_BYTES: u64 = 64 << 10;
const SYSTEM_CERTIFICATES: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

/// What a server can be asked for, given a build id.
#[derive(Clone, Copy)]
pub enum Artifact<'a> {
    DebugInfo,
    Executable,
    /// A source file, by its absolute path.
    Source(&'a str),
}

impl Artifact<'_> {
    fn url_path(self) -> String {
        let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        match self {
            Self::DebugInfo => "debuginfo".into(),
            Self::Executable => "executable".into(),
            Self::Source(path) => format!("source{}", path.bytes().map(encode).collect::<String>()),
        }
    }

    fn cache_name(self) -> String {
        match self {
            Self::Source(path) => format!("source{}", path.replace('#', "#_").replace('/', "##")),
            _ => self.url_path(),
        }
    }

    /// Whether the file at `path` is this artifact. A source file has no build id, so any that is not empty counts.
    fn is_at(self, path: &Path, build_id: &str) -> bool {
        match self {
            Self::Source(_) => path.metadata().is_ok_and(|file| file.len() > 0),
            _ => open_build(path, build_id).is_some(),
        }
    }
}

pub struct Debuginfod {
    /// The servers. One that fails is taken off, so that a dead server costs one time-out and not one for each file.
    urls: RefCell<Vec<String>>,
    cache: Cache,
    agent: OnceCell<Agent>,
    headers: OnceCell<HeaderMap>,
    pub problems: RefCell<Vec<String>>,
}

/// The limit in the environment variable `name`. As for other clients, zero or less means that there is none.
fn limit(name: &str, default: u64) -> Option<u64> {
    let value = env::var(name).ok().and_then(|value| value.trim().parse::<i64>().ok());
    value.map_or(Some(default), |value| (value > 0).then_some(value as u64))
}

fn agent() -> Agent {
    let seconds = |name, default| limit(name, default).map(|count| Duration::from_secs(count.min(u32::MAX.into())));
    let silence = seconds("DEBUGINFOD_TIMEOUT", DEFAULT_SILENCE_SECONDS);
    let mut bundles = env::var("SSL_CERT_FILE").into_iter().chain(SYSTEM_CERTIFICATES.map(String::from));
    let bundle = bundles.find_map(|path| fs::read(path).ok()).unwrap_or_default();
    let certificate = |item| if let PemItem::Certificate(certificate) = item { Some(certificate) } else { None };
    let roots: Vec<_> = parse_pem(&bundle).map_while(Result::ok).filter_map(certificate).collect();
    #[allow(deprecated, reason = "it lacks only post-quantum key exchange, and aws-lc is far slower to build")]
    let ciphers = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(ciphers))
        .root_certs(if roots.is_empty() { RootCerts::WebPki } else { RootCerts::new_with_certs(&roots) });
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("wallprof/", env!("CARGO_PKG_VERSION")))
        .timeout_resolve(silence)
        .timeout_connect(silence)
        .timeout_per_read(silence)
        .timeout_per_write(silence)
        .timeout_global(seconds("DEBUGINFOD_MAXTIME", DEFAULT_DOWNLOAD_SECONDS));
    config.build().new_agent()
}

/// The lines `Name: value` of `DEBUGINFOD_HEADERS_FILE`. Problems never quote them, since they hold secrets.
fn read_headers(problems: &mut Vec<String>) -> Result<HeaderMap> {
    let (mut headers, mut bytes) = (HeaderMap::new(), Vec::new());
    let Some(path) = env::var_os("DEBUGINFOD_HEADERS_FILE").filter(|path| !path.is_empty()) else { return Ok(headers) };
    let read = fs::File::open(&path).and_then(|file| file.take(MAX_HEADERS_BYTES + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MAX_HEADERS_BYTES, "{} is over {MAX_HEADERS_BYTES} bytes", path.display());
    let parse = |line: &str| {
        let (name, value) = line.split_once(':').filter(|_| !line.contains(char::REPLACEMENT_CHARACTER))?;
        Some((name.trim().parse::<HeaderName>().ok()?, value.trim().parse::<HeaderValue>().ok()?))
    };
    for (index, line) in encoding_rs::UTF_8.decode(&bytes).0.lines().enumerate() {
        if let Some((name, value)) = parse(line) {
            headers.try_append(name, value)?;
        } else if !line.trim().is_empty() && !line.starts_with('#') {
            problems
                .push(format!("line {} of DEBUGINFOD_HEADERS_FILE is not `Name: value`, and is not sent", index + 1));
        }
    }
    Ok(headers)
}

/// The part of a URL that is safe to show, since the rest may hold a password.
fn host_of(url: &str) -> &str {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    rest.split('/').next().and_then(|authority| authority.rsplit('@').next()).unwrap_or_default()
}

impl Debuginfod {
    pub fn from_environment() -> Option<Self> {
        let urls = env::var("DEBUGINFOD_URLS").ok()?;
        let urls = urls.split_whitespace().filter(|word| !word.starts_with("ima:")).map(|url| {
            let scheme = if url.contains("://") { "" } else { "http://" };
            format!("{scheme}{}", url.trim_end_matches('/'))
        });
        let urls = Some(urls.collect::<Vec<_>>()).filter(|urls| !urls.is_empty())?.into();
        Some(Self {
            urls,
            cache: Cache::from_environment()?,
            agent: OnceCell::new(),
            headers: OnceCell::new(),
            problems: RefCell::default(),
        })
    }

    /// The artifact's path in the cache, after downloading it if need be.
    pub fn fetch(&self, build_id: &str, artifact: Artifact) -> Option<PathBuf> {
        // The id comes from a file, and becomes part of a path and of a URL.
        if !(2..=128).contains(&build_id.len()) || !build_id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return None;
        }
        let entry = self.cache.folder.join(build_id).join(artifact.cache_name());
        if artifact.is_at(&entry, build_id) {
            return Some(entry);
        }
        let urls = self.urls.borrow().clone();
        if urls.is_empty() || self.cache.is_recent_miss(&entry) {
            return None;
        }
        let mut all_lack_it = true;
        for url in urls {
            match self.download(&url, build_id, artifact, &entry) {
                Ok(true) => return Some(entry),
                Ok(false) => {}
                Err(error) => {
                    all_lack_it = false;
                    self.urls.borrow_mut().retain(|other| *other != url);
                    let problem = format!("debuginfod at {} was given up on: {error:#}", host_of(&url));
                    self.problems.borrow_mut().push(problem);
                }
            }
        }
        // A miss is cached only if nothing has gone wrong, since a server that was given up on may have had the file.
        if all_lack_it && self.problems.borrow().is_empty() {
            let _ = self.cache.draft(&entry).map(|empty| empty.persist(&entry));
        }
        None
    }

    fn headers(&self) -> &HeaderMap {
        self.headers.get_or_init(|| {
            let mut problems = self.problems.borrow_mut();
            read_headers(&mut problems).unwrap_or_else(|error| {
                problems.push(format!("DEBUGINFOD_HEADERS_FILE is not used: {error:#}"));
                HeaderMap::new()
            })
        })
    }

    /// Downloads the artifact to `entry`. Returns false if the server does not have it.
    fn download(&self, url: &str, build_id: &str, artifact: Artifact, entry: &Path) -> Result<bool> {
        let request = self.agent.get_or_init(agent).get(format!("{url}/buildid/{build_id}/{}", artifact.url_path()));
        let request = self.headers().iter().fold(request, |request, (name, value)| request.header(name, value));
        let response = match request.call() {
            Err(ureq::Error::StatusCode(404)) => return Ok(false),
            response => response?,
        };
        if io::stderr().is_terminal() {
            // The line of an import's progress may be in the way.
            let _ =
                writeln!(io::stderr(), "\r\x1b[Kdownloading {build_id}/{} from {}", artifact.url_path(), host_of(url));
        }
        let unwritable = |error: io::Error| {
            anyhow::anyhow!("cannot write to {} ({error}); set DEBUGINFOD_CACHE_PATH", self.cache.folder.display())
        };
        let mut draft = self.cache.draft(entry).map_err(unwritable)?;
        let most = limit("DEBUGINFOD_MAXSIZE", DEFAULT_MAX_BYTES).unwrap_or(u64::MAX - 1);
        let size = io::copy(&mut response.into_body().into_reader().take(most + 1), &mut draft)?;
        ensure!(size <= most, "it sent over {most} bytes; raise DEBUGINFOD_MAXSIZE");
        ensure!(artifact.is_at(draft.path(), build_id), "what it sent is not from build {build_id}");
        draft.persist(entry).map_err(|error| unwritable(error.error))?;
        Ok(true)
    }
}
