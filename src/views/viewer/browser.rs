//! Opens an address in the user's browser.

use crate::views::console::print_caveats;
use std::env;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

const DISPLAYS: [&str; 2] = ["DISPLAY", "WAYLAND_DISPLAY"];

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Starts the browser that BROWSER names, or else `xdg-open`. The error says why none was started.
pub fn open(address: &str) -> Result<(), String> {
    let chosen = variable("BROWSER").and_then(|list| list.split(':').next().map(String::from));
    if chosen.is_none() && DISPLAYS.iter().all(|name| variable(name).is_none()) {
        return Err("there is no display".into());
    }
    let mut words = as_invoking_user();
    let browser = chosen.unwrap_or_else(|| "xdg-open".into());
    words.extend(browser.split_whitespace().filter(|word| *word != "%s").chain([address]).map(String::from));
    let mut command = Command::new(&words[0]);
    // In a group of its own, the browser outlives Ctrl-C.
    command.args(&words[1..]).process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = command.spawn().map_err(|error| match error.kind() {
        ErrorKind::NotFound => format!("`{}` was not found; name a browser in BROWSER", words[0]),
        _ => format!("cannot run `{}`: {error}", words[0]),
    })?;
    std::thread::spawn(move || {
        if child.wait().is_ok_and(|status| !status.success()) {
            print_caveats(&[format!("`{browser}` failed; open the address yourself")]);
        }
    });
    Ok(())
}

/// Under sudo, the words that hand the browser back to the user: as root it would refuse, or spoil their profile.
fn as_invoking_user() -> Vec<String> {
    let is_root = std::fs::metadata("/proc/self").is_ok_and(|own| std::os::unix::fs::MetadataExt::uid(&own) == 0);
    let Some(uid) = variable("SUDO_UID").and_then(|uid| uid.parse::<u32>().ok()).filter(|&uid| is_root && uid != 0)
    else {
        return Vec::new();
    };
    let mut words = Vec::from(["sudo", "-n", "-H", "-u", &format!("#{uid}"), "env"].map(String::from));
    words.push(format!("XDG_RUNTIME_DIR=/run/user/{uid}"));
    words.extend(DISPLAYS.iter().chain(&["XAUTHORITY"]).filter_map(|name| Some(format!("{name}={}", variable(name)?))));
    words
}
