//! Names from `--symbols` and from debuginfod. Every server here is the test's own, on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::{fs, thread};

use crate::support::{Lab, Need, Outcome, Recorder, wait_until};

const PROGRAM: &str = "static __attribute__((noinline)) void secret(void) {
    for (volatile long i = 0; i < 50000000; i++) {} /* the loop */
}
int main(void) { secret(); }
";

/// Has recorded the stripped `./program`. Its debug file is under `store`, and another build under `other`.
fn recorded() -> Option<Lab> {
    let lab = Lab::recording(Recorder::PERF)?;
    lab.compile("program", PROGRAM, &[]);
    let split = "mkdir -p store/deep other && objcopy --only-keep-debug program store/deep/any-name && strip program";
    lab.shell(&format!("{split} && cc -g -O1 -o other/program program.c")).succeeds();
    lab.record(&["--", "./program"]).succeeds();
    assert_eq!(lab.folded(&[]).sum("secret"), 0);
    Some(lab)
}

fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

/// The environment is empty, so no proxy comes between.
fn with_servers(lab: &Lab, urls: &str, timeout: u32, arguments: &str) -> Outcome {
    let settings = format!("HOME=$PWD DEBUGINFOD_URLS='{urls}' DEBUGINFOD_TIMEOUT={timeout}");
    lab.shell(&format!("env -i {settings} ./wallprof {arguments}")).succeeds()
}

#[test]
fn a_folder_gives_names_and_lines_by_build_id() {
    let Some(lab) = recorded() else { return };
    let wrong = lab.wallprof(&["report", "--by", "function", "--symbols", "other"]).succeeds().prints("No file under");
    assert!(!wrong.stdout.contains("secret"));
    lab.wallprof(&["report", "--symbols", "nowhere"]).exits(1).says("nowhere");

    lab.shell("mkfifo store/fifo && ln -s .. store/loop && rm program").succeeds();
    let named = lab.folded(&["--symbols", "other", "--symbols", "store"]);
    assert_eq!(named.total(), lab.folded(&[]).total());
    assert!(named.sum(";main;secret") > 0 && named.sum(r"program\+0x") == 0, "{named}");
    lab.wallprof(&["report", "--by", "line", "--symbols", "store"]).succeeds().prints("program.c:2");
    lab.wallprof(&["script", "--symbols", "store"]).succeeds().prints("secret");
}

#[test]
fn a_folder_supplies_the_binaries_of_perf_data() {
    let Some(lab) = Lab::recording(Recorder::PERF) else { return };
    require!(lab, Need::Tool("perf"));
    lab.compile("program", PROGRAM, &[]);
    let record = "HOME=$PWD perf record -N --no-bpf-event -e cpu-clock:u -F 200 --call-graph dwarf ./program";
    lab.shell(&format!("{record} && mkdir store && mv program store/moved")).succeeds();
    assert_eq!(lab.folded(&["perf.data"]).sum("secret"), 0);
    assert!(lab.folded(&["perf.data", "--symbols", "store"]).sum(";main;secret") > 0);
}

#[test]
fn debuginfod_serves_names_and_code_and_the_cache_keeps_them() {
    let Some(lab) = recorded() else { return };
    // The server listens on every address, so it gets a network that has loopback alone.
    require!(lab, Need::Tool("debuginfod"), Need::Works("unshare -rn ip link set lo up"));
    lab.shell("mv program store").succeeds();
    let script = r#"set -e; ip link set lo up; export HOME=$PWD
        debuginfod -p 8002 -d :memory: -c 1 -F store 2>server.log & trap "kill $!" EXIT
        id=$(readelf -n store/program | sed -n 's/.*Build ID: //p')
        ask() { env -i HOME=$PWD DEBUGINFOD_URLS=http://127.0.0.1:8002 "$@"; }
        has() { rm -rf theirs; ask DEBUGINFOD_CACHE_PATH=$PWD/theirs debuginfod-find "$@" >/dev/null 2>&1; }
        until has debuginfo $id && has executable $id; do sleep 0.1; done
        ask ./wallprof annotate secret
        cmp store/deep/any-name .cache/debuginfod_client/$id/debuginfo"#;
    lab.run(&["unshare", "-rn", "sh", "-c", script]).succeeds().prints("the loop").prints("cmp ");

    let (_silent, url) = listen();
    with_servers(&lab, &url, 1, "annotate secret").prints("the loop").prints("cmp ");
}

#[test]
fn a_silent_or_lying_server_costs_only_names() {
    let Some(lab) = recorded() else { return };
    let ((_silent, silent_url), (liar, liar_url)) = (listen(), listen());
    let body = fs::read(lab.path("other/program")).unwrap();
    let answer = |mut stream: TcpStream, body: &[u8]| {
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
        stream.write_all(body).unwrap();
    };
    let server = thread::spawn(move || answer(liar.accept().unwrap().0, &body));
    with_servers(&lab, &silent_url, 1, "report --by function").prints("given up on: timeout").prints("program+0x");
    with_servers(&lab, &liar_url, 60, "report --by function").prints("is not from build").prints("program+0x");
    wait_until("the server has answered", || server.is_finished());
    assert_eq!(lab.shell("find .cache -type f").stdout, "");
}

#[test]
fn the_headers_file_is_sent_and_never_quoted() {
    let Some(lab) = recorded() else { return };
    let (listener, url) = listen();
    let body = fs::read(lab.path("store/deep/any-name")).unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().map_while(Result::ok) {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let lines = Vec::from_iter(lines.map(|line| line.to_lowercase()));
            let is_allowed =
                ["authorization: bearer sesame", "x-team: a:b"].iter().all(|line| lines.contains(&line.to_string()));
            let (status, body) = if is_allowed { (200, &body[..]) } else { (401, &[][..]) };
            let _ =
                write!(stream, "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
            let _ = stream.write_all(body);
        }
    });
    let report = || {
        let settings = format!("HOME=$PWD DEBUGINFOD_URLS={url} DEBUGINFOD_HEADERS_FILE=headers");
        lab.shell(&format!("env -i {settings} ./wallprof report --by function")).succeeds()
    };
    report().prints("cannot read headers").prints("program+0x");
    lab.write("headers", "\u{feff}Authorization: Bearer sesame\r\n\r\nsesame\r\nX-Team: a:b\r\n");
    let named = report().prints("secret").prints("line 3 of DEBUGINFOD_HEADERS_FILE");
    assert!(!named.stdout.contains("sesame"), "{named}");
}
