//! `report --by file`: calls, time and bytes for each file and socket.

use serde_json::Value;

use crate::support::{Lab, Need};

for_each_recorder!([bpf: BPF, ptrace_as_nobody: PTRACE_AS_NOBODY]
    bytes_are_exact,
    every_kind_of_transfer_counts,
    a_copy_reads_and_writes_its_size,
);
for_each_recorder!([bpf: BPF] waits_and_major_faults_name_their_file, a_fifo_of_requests_keeps_its_bytes);

/// The only row whose name ends so.
#[track_caller]
fn row<'a>(report: &'a Value, ending: &str) -> &'a Value {
    let rows = report["rows"].as_array().unwrap().iter();
    let found = Vec::from_iter(rows.filter(|row| row["name"].as_str().unwrap().ends_with(ending)));
    assert_eq!(found.len(), 1, "{ending}: {report}");
    found[0]
}

fn bytes(row: &Value) -> [u64; 2] {
    ["read_bytes", "written_bytes"].map(|field| row[field].as_u64().unwrap())
}

fn bytes_are_exact(lab: &Lab) {
    lab.record(&["--syscalls", "--", &lab.workload("file_io")]).succeeds();
    let report = lab.json(&["report", "--by", "file"]);
    for (name, calls, expected) in [
        ("/journal", 1011, [0, 4_096_000]),
        ("/index", 1502, [250_000, 1_000_000]),
        ("/old/notes", 2, [0, 100]),
        ("/new/notes", 1, [0, 200]),
    ] {
        let row = row(&report, name);
        assert_eq!((row["calls"].as_u64(), bytes(row)), (Some(calls), expected), "{row}");
        assert!(row["time"].as_u64() > Some(0) && row["time"] == row["self"], "{row}");
    }
    let focused = lab.json(&["report", "--by", "file", "--focus", "^read_index$", "-m", "syscalls"]);
    assert_eq!((&focused["total"], bytes(row(&focused, "/index"))), (&500.into(), [250_000, 0]));
    lab.wallprof(&["report", "--by", "file"]).succeeds().prints("4.10 MB");
    lab.wallprof(&["report", "--by", "file", "-m", "cpu"]).exits(1).says("syscall-time");
}

const TRANSFERS: &str = r#"
#define _GNU_SOURCE
#include "common.h"
#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/un.h>
#define EXPECT(call, wanted) if ((call) != (wanted)) perror(#call), abort()
static char block[10000];
static struct mmsghdr messages[100];
static int create(const char *name) { return open(name, O_RDWR | O_CREAT, 0600); }
static void name(int fd, struct sockaddr_un address) { EXPECT(bind(fd, (void *)&address, sizeof(address)), 0); }
int main(void) {
    int source = create("source"), pair[2];
    struct iovec parts[] = {{block, 3}, {block, 4}};
    EXPECT(write(source, block, 10000), 10000);
    EXPECT(pwritev(source, parts, 2, 0), 7);
    EXPECT(preadv2(source, parts, 2, 0, 0), 7);
    EXPECT(sendfile(create("sent"), source, &(off_t){0}, 1000), 1000);
    EXPECT(copy_file_range(source, &(loff_t){0}, create("copied"), NULL, 2000, 0), 2000);
    EXPECT(mkfifo("fifo", 0600), 0);
    int fifo = create("fifo");
    EXPECT(splice(source, &(loff_t){0}, fifo, NULL, 4000, 0), 4000);
    EXPECT(splice(fifo, NULL, create("spliced"), NULL, 3000, 0), 3000);

    EXPECT(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
    name(pair[0], (struct sockaddr_un){AF_UNIX, "sender"});
    name(pair[1], (struct sockaddr_un){AF_UNIX, "receiver"});
    for (int i = 0; i < 100; i++) messages[i].msg_hdr = (struct msghdr){.msg_iov = parts, .msg_iovlen = 2};
    EXPECT(send(pair[0], block, 50, 0), 50);
    EXPECT(recv(pair[1], block, 99, MSG_PEEK), 50);
    EXPECT(recv(pair[1], block, 99, 0), 50);
    EXPECT(sendmsg(pair[0], &messages[0].msg_hdr, 0), 7);
    EXPECT(recvmsg(pair[1], &messages[0].msg_hdr, 0), 7);
    EXPECT(sendmmsg(pair[0], messages, 90, 0), 90);
    EXPECT(recvmmsg(pair[1], messages, 100, MSG_DONTWAIT, NULL), 90);
    EXPECT(recv(pair[1], block, 99, MSG_DONTWAIT), -1);
}
"#;

fn every_kind_of_transfer_counts(lab: &Lab) {
    lab.record(&["--syscalls", "--", &lab.compile("transfers", TRANSFERS, &[])]).succeeds();
    // Until it is bound, the receiver goes by the sender's address.
    let report = lab.json(&["report", "--by", "file", "--ignore", "syscall bind"]);
    for (name, expected) in [
        ("/source", [7007, 10_007]),
        ("/sent", [0, 1000]),
        ("/copied", [0, 2000]),
        ("/fifo", [3000, 4000]),
        ("/spliced", [0, 3000]),
        (",sender]", [0, 687]),
        (",receiver]", [687, 0]),
    ] {
        assert_eq!(bytes(row(&report, name)), expected, "{name}");
    }
    assert_eq!(row(&report, ",receiver]")["errors"], 1);
    let calls = lab.json(&["report", "--by", "file", "-m", "syscalls", "--focus", "syscall splice"]);
    assert!(calls["total"] == 2 && row(&calls, "/fifo")["calls"] == 2, "{calls}");
}

fn a_copy_reads_and_writes_its_size(lab: &Lab) {
    lab.write("original", vec![1; 1_234_567]);
    lab.record(&["--syscalls", "--", "cp", "--reflink=never", "original", "duplicate"]).succeeds();
    let report = lab.json(&["report", "--by", "file"]);
    assert_eq!([bytes(row(&report, "/original")), bytes(row(&report, "/duplicate"))], [[1_234_567, 0], [0, 1_234_567]]);
}

fn waits_and_major_faults_name_their_file(lab: &Lab) {
    require!(lab, Need::Works("stat -f -c %T . | grep -qE 'ext|xfs|btrfs|overlay'"));
    lab.record(&["--", &lab.workload("wait_reasons")]).succeeds();
    for function in ["^on_disk$", "^on_page_fault$"] {
        let report = lab.json(&["report", "--by", "file", "-m", "wait", "--focus", function]);
        let row = row(&report, "/wait.file");
        assert!(row["self"].as_u64() > Some(0) && row["read_bytes"].is_null(), "{report}");
    }
    lab.wallprof(&["report", "--by", "file", "-m", "wait"]).succeeds().prints("TCP:[127.0.0.1:").prints("--syscalls");
    lab.wallprof(&["report", "--by", "file"]).exits(1).says("record --syscalls").says("--metric wait");
}

/// A thread waits for its work in `read`, on a file whose name is not UTF-8.
const FIFO_WORKER: &str = r#"
#include "common.h"
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
KEEP void *worker(void *fd) { for (char request; read((long)fd, &request, 1) == 1;) sink++; return fd; }
int main(void) {
    mkfifo("\xff requests", 0600);
    long fd = open("\xff requests", O_RDWR);
    pthread_t thread;
    pthread_create(&thread, NULL, worker, (void *)fd);
    for (int i = 0; i < 20; i++) usleep(5000), sink += write(fd, "!", 1);
    usleep(100000);
}
"#;

fn a_fifo_of_requests_keeps_its_bytes(lab: &Lab) {
    lab.record(&["--syscalls", "--", &lab.compile("fifo_worker", FIFO_WORKER, &[])]).succeeds();
    for flags in [&["-m", "wait"][..], &["--no-idle"]] {
        let report = lab.json(&[&["report", "--by", "file"], flags].concat());
        assert_eq!(bytes(row(&report, " requests")), [20, 20], "{report}");
    }
}
