//! `view` serves its page to this machine alone, and only to whoever has the address.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use super::{EVERYTHING, serve};
use crate::support::{Lab, wait_until};

fn port_and_path(address: &str) -> (u16, String) {
    let (port, path) = address.trim().strip_prefix("http://127.0.0.1:").unwrap().split_once('/').unwrap();
    (port.parse().unwrap(), format!("/{path}"))
}

fn ask(port: u16, request: &str) -> String {
    let (mut stream, mut reply) = (TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap(), String::new());
    stream.write_all(format!("{request}\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

fn get(port: u16, path: &str, host: &str) -> String {
    ask(port, &format!("GET {path} HTTP/1.1\r\nHost: {host}"))
}

/// The addresses, as the kernel prints them, on which a process listens.
fn listening_addresses(pid: u32) -> Vec<String> {
    let links = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flat_map(|entry| fs::read_link(entry.unwrap().path()));
    let links = Vec::from_iter(links.map(|link| link.display().to_string()));
    let tables =
        ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default()).concat();
    let sockets = tables.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let own = sockets.filter(|fields| fields[3] == "0A" && links.contains(&format!("socket:[{}]", fields[9])));
    own.map(|fields| fields[1].to_owned()).collect()
}

#[test]
fn it_listens_on_loopback_under_a_secret_path() {
    let lab = Lab::new();
    let start = || serve(&lab, &format!("./wallprof view --no-open '{EVERYTHING}'"));
    let [(server, address), (_other, other_address)] = [start(), start()];
    let ((port, path), (_, other_path)) = (port_and_path(&address), port_and_path(&other_address));
    assert_eq!(listening_addresses(server.pid()), [format!("0100007F:{port:04X}")]);
    assert!(path.len() > 32 && path != other_path, "{path} {other_path}");

    // Browsers leave spare connections silent.
    let _silent = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    let page = get(port, &path, &format!("127.0.0.1:{port}"));
    assert!(page.starts_with("HTTP/1.1 200 ") && page.ends_with("</script>\n"), "{page:.300}");
    for wrong in ["/", &other_path, &path[..path.len() - 1], &format!("{path}/../wallprof")] {
        let reply = get(port, wrong, "localhost");
        assert!(reply.starts_with("HTTP/1.1 404 ") && !reply.contains(&path), "{wrong}: {reply:.300}");
    }
    lab.wallprof(&["view", "--no-open", EVERYTHING, "--port", &port.to_string()]).exits(1).says("--port");
}

#[test]
fn it_answers_only_to_its_own_names() {
    let lab = Lab::new();
    let (_server, address) = serve(&lab, &format!("./wallprof view --no-open '{EVERYTHING}'"));
    let (port, path) = port_and_path(&address);
    let status = |reply: String| reply.split(' ').nth(1).unwrap().to_owned();
    assert_eq!(status(get(port, &path, "localhost:8000")), "200");
    for host in ["example.test", "127.0.0.1.example.test", "localhost.example.test:80", "", "localhost\r\nHost: b"] {
        assert_eq!(status(get(port, &path, host)), "403", "{host}");
    }
    assert_eq!(status(ask(port, &format!("GET {path} HTTP/1.0"))), "403");
    assert_eq!(status(ask(port, &format!("PUT {path} HTTP/1.1\r\nHost: localhost"))), "405");
}

#[test]
fn the_address_on_the_browser_s_command_line_works_once() {
    let lab = Lab::new();
    lab.write("browser", "echo \"$1\" > opened\n");
    lab.write("opened", "");
    let (_server, address) =
        serve(&lab, &format!("env -u SUDO_UID BROWSER='sh browser' ./wallprof view '{EVERYTHING}'"));
    wait_until("the browser starts", || lab.read("opened").ends_with('\n'));
    let ((port, path), (_, opened)) = (port_and_path(&address), port_and_path(&lab.read("opened")));
    assert_ne!(opened, path);
    assert!(get(port, &opened, "localhost").contains(&format!("\r\nLocation: {path}\r\n")));
    assert!(get(port, &opened, "localhost").starts_with("HTTP/1.1 404 "));
}
