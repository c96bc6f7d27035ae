//! The command line itself.

use crate::support::Lab;

#[test]
fn the_version_is_the_package_s() {
    let version = Lab::new().wallprof(&["--version"]).succeeds().stdout;
    assert_eq!(version.trim(), concat!("wallprof ", env!("CARGO_PKG_VERSION")));
}

#[test]
fn an_unknown_subcommand_is_a_usage_error() {
    Lab::new().wallprof(&["frobnicate"]).exits(2).says("frobnicate");
}
