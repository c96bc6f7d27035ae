//! How often periods are handed over, and where to.

use std::path::PathBuf;
use std::time::Duration;

/// Each period goes to the folder, the server, or both.
pub struct Settings {
    pub every: Duration,
    pub folder: Option<FolderSettings>,
    pub push: Option<PushSettings>,
    /// Names and values that are added to every pushed series.
    pub labels: Vec<(String, String)>,
}

/// A folder of pprof files, and the age and total size beyond which its oldest files are removed.
pub struct FolderSettings {
    pub path: PathBuf,
    pub retain: Duration,
    pub max_bytes: u64,
}

/// A Pyroscope server, and how to reach it.
pub struct PushSettings {
    pub url: String,
    /// With a user, the secret is a password. Without one, it is a bearer token.
    pub user: Option<String>,
    pub secret_file: Option<PathBuf>,
    pub tenant: Option<String>,
    /// A PEM file of the certificate authorities to trust, in place of Mozilla's list.
    pub authorities_file: Option<PathBuf>,
    /// How long one request may take.
    pub timeout: Duration,
    /// The most memory for requests that the server has not taken yet.
    pub spool_bytes: u64,
}
