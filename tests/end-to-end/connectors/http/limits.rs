//! The source's limits on size, connections and slow senders.

use std::{
    io::{Read, Write},
    net::TcpStream,
    thread::sleep,
    time::Duration,
};

use super::{LINES, Server, listener, probe_to, requests::gzip};

fn connect(server: &Server, sent: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    stream.write_all(sent.as_bytes()).unwrap();
    stream
}

fn head(length: usize) -> String {
    format!("POST / HTTP/1.1\r\nHost: weir\r\nContent-Length: {length}\r\n\r\n")
}

/// All that arrives until Weir closes the connection.
fn rest(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).ok();
    String::from_utf8_lossy(&bytes).into_owned()
}

#[test]
fn a_body_that_is_too_large_gets_413_however_it_is_sent() {
    let server = Server::printing("max_request_size = '1KiB'", "");
    let too_large = "larger than `max_request_size` (1 KiB)";
    server.post([b'x'; 1024], &[]).is(200, "");
    server.post([b'x'; 1025], &[]).is(413, too_large);
    server
        .post([b'x'; 1025], &["-H", "Transfer-Encoding: chunked"])
        .is(413, too_large);
    let bomb = gzip(&server, "head -c 500000 /dev/zero");
    assert!(bomb.len() < 1024);
    server
        .post(bomb, &["-H", "Content-Encoding: gzip"])
        .is(413, too_large);
    // It is told before it sends the body, and also if it sends all of it without listening.
    assert!(rest(connect(&server, &head(1 << 40))).starts_with("HTTP/1.1 413"));
    let whole = head(8 << 20) + &"x".repeat(8 << 20);
    assert!(rest(connect(&server, &whole)).starts_with("HTTP/1.1 413"));
    server.stop().says("read 1,");
}

#[test]
fn too_many_lines_or_headers_are_refused() {
    let server = Server::start(listener("", &probe_to("type = 'discard'", "")));
    server.post("1\n".repeat(100_000), &LINES).is(200, "");
    server
        .post("1\n".repeat(100_001), &LINES)
        .is(413, "100000 messages");
    server
        .post("a", &["-H", &format!("X-Large: {}", "x".repeat(30_000))])
        .is(200, "");
    server
        .post("a", &["-H", &format!("X-Large: {}", "x".repeat(100_000))])
        .is(431, "");
    assert!(rest(connect(&server, "\0\x01 nonsense\r\n\r\n")).starts_with("HTTP/1.1 400"));
    server.stop().says("read 100001,");
}

#[test]
fn requests_beyond_the_memory_for_all_of_them_get_429() {
    let server = Server::printing("read_timeout = '1h'", "");
    let (size, mut unfinished) = (7 << 20, Vec::new());
    // Nine such bodies fit in 64 MiB, and none of these is ever finished.
    for _ in 0..9 {
        unfinished.push(connect(&server, &(head(size + 1) + &"x".repeat(size))));
    }
    let probe = || server.post(vec![0xff; 2 << 20], &[]);
    weir_tests::eventually("all are read", || probe().status == 429);
    drop(unfinished);
    weir_tests::eventually("their memory is free", || probe().status == 422);
}

#[test]
fn a_request_beyond_max_connections_gets_503() {
    let server = Server::printing("max_connections = 2\nread_timeout = '1h'", "");
    let held = [(); 2].map(|()| connect(&server, ""));
    server.post("a", &[]).is(503, "`max_connections`");
    drop(held);
    weir_tests::eventually("there is room", || server.post("b", &[]).status == 200);
    server.stop().prints("b\n");
}

#[test]
fn a_silent_or_trickling_sender_is_cut_off_and_keeps_nobody_waiting() {
    let server = Server::printing("read_timeout = '1s'", "");
    let [silent, in_head, in_body, idle] = [
        "",
        "POST / HTTP/1.1\r\n",
        &(head(9) + "part"),
        &(head(1) + "a"),
    ]
    .map(|sent| connect(&server, sent));
    assert_eq!([rest(silent), rest(in_head)], ["", ""]);
    assert!(rest(in_body).starts_with("HTTP/1.1 408"));
    assert!(rest(idle).starts_with("HTTP/1.1 200"));

    let trickling = connect(&server, &head(100_000));
    let mut writer = trickling.try_clone().unwrap();
    std::thread::spawn(move || {
        while writer.write_all(b"x").is_ok() {
            sleep(Duration::from_millis(100));
        }
    });
    server.post("b", &[]).is(200, "");
    assert!(rest(trickling).contains("too slowly"));
    server.stop().prints("a\nb\n");
}

#[test]
fn a_request_whose_sender_has_left_is_not_delivered() {
    let (mut server, service) = Server::held(
        "queue_timeout = '1h'\ntimeout = '1h'",
        "[batch]\nprefetch = 1\nsize = 1",
    );
    let sent = server.post_meanwhile("a", &[]);
    server
        .weir
        .until("the sink is written to", |_| service.count() == 1);
    for cut_off in [head(1) + "b", head(2) + "c"] {
        let stream = connect(&server, &cut_off);
        stream.shutdown(std::net::Shutdown::Write).unwrap();
        assert!(!rest(stream).contains("200 OK"));
    }
    service.set_held(false);
    sent.join().unwrap().is(200, "");
    server.post("d", &[]).is(200, "");
    assert_eq!(service.bodies(), [b"a", b"d"]);
}

#[test]
fn an_answer_that_nobody_reads_holds_neither_a_connection_nor_unlimited_memory() {
    let echoing = |keys: &str| {
        let keys = format!("max_request_size = '15MiB'\n{keys}");
        Server::start(listener(&keys, &probe_to("type = 'reply'", "")))
    };
    let unread = |server: &Server| {
        let stream = connect(server, &(head(15 << 20) + &"x".repeat(15 << 20)));
        stream.peek(&mut [0]).unwrap();
        stream
    };
    let server = echoing("max_connections = 1\nread_timeout = '1s'");
    let stream = unread(&server);
    weir_tests::eventually("there is room", || server.post("a", &[]).status == 200);
    assert!(rest(stream).len() < 15 << 20);

    // Five such answers fit in 78 MiB.
    let server = echoing("read_timeout = '1h'");
    let _streams = [(); 5].map(|()| unread(&server));
    server.post(vec![b'x'; 4 << 20], &[]).is(429, "no room");
}
