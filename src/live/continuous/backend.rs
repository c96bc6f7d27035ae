//! Sends one request to Pyroscope's push API, which uses the Connect protocol: a POST of a protocol buffer.

use super::settings::PushSettings;
use crate::views::console::tell;
use crate::views::text::clip;
use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use std::io::Read;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use ureq::http::Uri;
use ureq::tls::{PemItem, RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

const PROCEDURE: &str = "/push.v1.PusherService/Push";
const SECRET_VARIABLE: &str = "WALLPROF_PUSH_SECRET";
const LONGEST_SECRET: u64 = 16 << 10;

/// How Pyroscope says that a tenant has as many series as it may. The status is 429, as for the rate limit.
const SERIES_LIMIT: &str = "active series limit exceeded";

/// Why a request was not taken, and how long the server asked us to wait.
pub struct Failure {
    pub kind: FailureKind,
    pub reason: String,
    pub retry_after: Option<Duration>,
}

/// What a failure means for the next attempt.
#[derive(Clone, Copy, PartialEq)]
pub enum FailureKind {
    /// The backend will never take this request.
    Refused,
    /// The backend turned this request down for now, and may take others.
    Deferred,
    /// The request may have arrived.
    TimedOut,
    /// No request would get through.
    Outage,
}

/// A Pyroscope server, with the credentials for it.
pub struct Backend {
    agent: Agent,
    url: String,
    user: Option<String>,
    secret_file: Option<PathBuf>,
    tenant: Option<String>,
}

/// Errors never quote the URL, which may hold a password.
fn parse_url(text: &str) -> Result<Uri> {
    let uri = text.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    let uri = uri.context("--push needs a URL such as http://localhost:4040 or https://profiles.example.com")?;
    ensure!(
        !text.contains(['@', '?', '#']),
        "the URL of --push must hold no password or query, since other users can read command lines; \
         use --push-user and --push-secret-file"
    );
    Ok(uri)
}

fn read_authorities(path: &Path) -> Result<RootCerts> {
    let pem = std::fs::read(path).with_context(|| format!("cannot read {}, given as --push-ca", path.display()))?;
    let certificate = |item| if let Ok(PemItem::Certificate(certificate)) = item { Some(certificate) } else { None };
    let certificates: Vec<_> = ureq::tls::parse_pem(&pem).filter_map(certificate).collect();
    ensure!(!certificates.is_empty(), "{} holds no certificate; --push-ca needs PEM text", path.display());
    Ok(RootCerts::new_with_certs(&certificates))
}

impl Backend {
    /// Checks all that can be checked without a connection.
    pub fn new(settings: &PushSettings) -> Result<Self> {
        let url = &settings.url;
        let uri = parse_url(url)?;
        let has_colon = settings.user.as_ref().is_some_and(|user| user.contains(':'));
        ensure!(!has_colon, "--push-user takes a name without a colon; put the password in --push-secret-file");
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
        #[allow(deprecated, reason = "it lacks only post-quantum key exchange, and aws-lc is far slower to build")]
        let ciphers = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(ciphers))
            .root_certs(settings.authorities_file.as_deref().map_or(Ok(RootCerts::WebPki), read_authorities)?);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(Proxy::try_from_env().filter(|_| !is_local))
            .timeout_global(Some(settings.timeout))
            .http_status_as_error(false)
            // A redirect would send profiles to a place that the user never named.
            .max_redirects(0)
            // A kept connection that the server has closed meanwhile would look like a failure.
            .max_idle_connections(0)
            .user_agent(concat!("wallprof/", env!("CARGO_PKG_VERSION")));
        let base = url.trim_end_matches('/');
        let backend = Self {
            agent: config.build().new_agent(),
            url: format!("{}{PROCEDURE}", base.strip_suffix(PROCEDURE).unwrap_or(base)),
            user: settings.user.clone(),
            secret_file: settings.secret_file.clone(),
            tenant: settings.tenant.clone(),
        };
        if backend.secret()?.is_some() && uri.scheme_str() == Some("http") && !is_local {
            tell("the secret of --push travels unencrypted; use an https URL");
        }
        Ok(backend)
    }

    /// The password or token. It is read for each request, so that its file can be renewed without a restart.
    fn secret(&self) -> Result<Option<String>> {
        let mut bytes = Vec::new();
        if let Some(path) = &self.secret_file {
            let read = std::fs::File::open(path).and_then(|file| file.take(LONGEST_SECRET + 1).read_to_end(&mut bytes));
            read.with_context(|| format!("cannot read {}, given as --push-secret-file", path.display()))?;
        } else if let Some(value) = std::env::var_os(SECRET_VARIABLE).filter(|value| !value.is_empty()) {
            bytes = value.into_encoded_bytes();
        } else if self.user.is_some() {
            bail!("--push-user needs a password; give --push-secret-file FILE, or set {SECRET_VARIABLE}");
        } else {
            return Ok(None);
        }
        let (text, _, has_invalid_bytes) = encoding_rs::UTF_8.decode(&bytes);
        let text = (!has_invalid_bytes).then(|| text.trim());
        let is_usable = |text: &&str| {
            let fits_header = self.user.is_some() || text.is_ascii();
            !text.is_empty() && bytes.len() as u64 <= LONGEST_SECRET && !text.contains(char::is_control) && fits_header
        };
        let text = text.filter(is_usable).ok_or_else(|| anyhow!("the secret of --push must be one line of text"))?;
        Ok(Some(text.into()))
    }

    pub fn send(&self, body: &[u8]) -> Result<(), Failure> {
        let unanswered = |kind, reason| Failure { kind, reason, retry_after: None };
        let secret = self.secret().map_err(|error| unanswered(FailureKind::Outage, format!("{error:#}")))?;
        let basic = self.user.as_ref().zip(secret.as_ref());
        let basic = basic.map(|(user, password)| BASE64_STANDARD.encode(format!("{user}:{password}")));
        let mut request =
            self.agent.post(&self.url).content_type("application/proto").header("Connect-Protocol-Version", "1");
        if let Some(value) = basic.as_ref().map(|basic| format!("Basic {basic}")) {
            request = request.header("Authorization", value);
        } else if let Some(token) = &secret {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        if let Some(tenant) = &self.tenant {
            request = request.header("X-Scope-OrgID", tenant);
        }
        let mut response = request.send(body).map_err(|error| {
            let kind =
                if matches!(error, ureq::Error::Timeout(_)) { FailureKind::TimedOut } else { FailureKind::Outage };
            unanswered(kind, explain(&error))
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let seconds = response.headers().get("Retry-After").and_then(|value| value.to_str().ok()?.parse().ok());
        let mut answer = Vec::new();
        // An answer that is cut short could end in half of the secret, so it is not shown.
        let length = response.body_mut().as_reader().take(4 * LONGEST_SECRET).read_to_end(&mut answer);
        let is_whole = length.is_ok_and(|length| (length as u64) < 4 * LONGEST_SECRET);
        let advice = match status.as_u16() {
            401 | 403 => "check --push-user, the secret and --push-tenant".into(),
            300..=399 | 404 | 405 => "check the URL of --push".into(),
            _ if is_whole => without_secrets(&answer, [basic, secret]),
            _ => String::new(),
        };
        let reason = format!("HTTP {status}{}{advice}", if advice.is_empty() { "" } else { ": " });
        let kind = match status.as_u16() {
            400 | 413 | 422 => FailureKind::Refused,
            429 | 500 if reason.contains(SERIES_LIMIT) => FailureKind::Refused,
            429 | 500 => FailureKind::Deferred,
            _ => FailureKind::Outage,
        };
        Err(Failure { kind, reason, retry_after: seconds.map(Duration::from_secs) })
    }
}

fn explain(error: &ureq::Error) -> String {
    match error {
        ureq::Error::Timeout(_) => "no answer within --push-timeout".into(),
        _ if error.to_string().contains("certificate") => format!("{error}; name its authority with --push-ca"),
        ureq::Error::Io(error) => error.to_string(),
        _ => error.to_string(),
    }
}

/// The start of a server's answer, safe to log. A server may quote the request's headers, so the secrets are blanked.
fn without_secrets(answer: &[u8], secrets: [Option<String>; 2]) -> String {
    let json = serde_json::from_slice::<serde_json::Value>(answer).unwrap_or_default();
    let text = json["message"].as_str().map_or_else(|| String::from_utf8_lossy(answer).into_owned(), String::from);
    let text = secrets.iter().flatten().fold(text, |text, secret| text.replace(secret, "[secret]"));
    clip(text.trim(), 300).chars().take(600).collect()
}
