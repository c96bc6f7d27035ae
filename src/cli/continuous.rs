//! The daemon's flags for continuous profiling.

use super::values;
use crate::live::continuous::{FolderSettings, PushSettings, Settings};
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
#[command(next_help_heading = "Continuous profiling")]
#[group(id = "continuous")]
#[command(group(clap::ArgGroup::new("destination").multiple(true).requires("every")))]
pub struct Args {
    /// Start profiling at once, and hand a pprof profile to --dir or --push this often, such as 10s
    #[arg(long, value_name = "TIME", value_parser = values::period, requires = "destination")]
    every: Option<Duration>,
    /// Write each period to a file in this folder
    #[arg(long, value_name = "DIR", group = "destination")]
    dir: Option<PathBuf>,
    /// Remove the files of --dir at this age
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = values::time, requires = "dir")]
    retain: Duration,
    /// Remove the oldest files of --dir beyond this size
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = values::size, requires = "dir")]
    dir_size: u64,
    /// Send each period to the Pyroscope server at this URL
    #[arg(long, value_name = "URL", group = "destination", value_parser = parse_url)]
    push: Option<String>,
    #[command(flatten)]
    pushing: PushArgs,
}

#[derive(clap::Args)]
#[group(requires = "push")]
struct PushArgs {
    /// Use basic authentication, with the secret as the password; otherwise a secret is a bearer token
    #[arg(long, value_name = "NAME")]
    push_user: Option<String>,
    /// Read the secret from this file [default: the variable WALLPROF_PUSH_SECRET]
    #[arg(long, value_name = "FILE")]
    push_secret_file: Option<PathBuf>,
    /// The tenant, sent as X-Scope-OrgID
    #[arg(long, value_name = "ID", value_parser = parse_tenant)]
    push_tenant: Option<String>,
    /// Trust the authorities in this PEM file, in place of Mozilla's list
    #[arg(long, value_name = "FILE")]
    push_ca: Option<PathBuf>,
    /// Add a label to every series, or replace one such as service_name (repeatable)
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_label)]
    push_label: Vec<(String, String)>,
    /// How long one request may take
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = values::period)]
    push_timeout: Duration,
    /// Memory for periods that the backend has not taken yet; beyond it the oldest are lost
    #[arg(long, value_name = "SIZE", default_value = "32M", value_parser = values::size)]
    spool_size: u64,
}

impl Args {
    /// `None` without `--every`.
    pub fn settings(&self) -> Option<Settings> {
        let flags = &self.pushing;
        let folder =
            self.dir.clone().map(|path| FolderSettings { path, retain: self.retain, max_bytes: self.dir_size });
        let push = self.push.clone().map(|url| PushSettings {
            url,
            user: flags.push_user.clone(),
            secret_file: flags.push_secret_file.clone(),
            tenant: flags.push_tenant.clone(),
            authorities_file: flags.push_ca.clone(),
            timeout: flags.push_timeout,
            spool_bytes: flags.spool_size,
        });
        Some(Settings { every: self.every?, folder, push, labels: flags.push_label.clone() })
    }
}

/// Puts the scheme in lower case, since URLs allow it in any.
fn parse_url(text: &str) -> Result<String, std::convert::Infallible> {
    let (scheme, rest) = text.trim().split_at(text.trim().find("://").unwrap_or(0));
    Ok(scheme.to_ascii_lowercase() + rest)
}

fn parse_tenant(text: &str) -> Result<String, &'static str> {
    let is_valid = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
    is_valid.then(|| text.into()).ok_or("give ASCII letters, digits and punctuation")
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    let is_valid = |&(name, value): &(&str, &str)| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && !value.is_empty()
    };
    let (name, value) = text.split_once('=').filter(is_valid).ok_or(
        "give NAME=VALUE, such as region=eu; a name starts with a letter, and has only letters, digits and `_`",
    )?;
    Ok((name.into(), value.into()))
}
