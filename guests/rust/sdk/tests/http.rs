//! The HTTP client, against `http::mock`.
#![cfg(not(target_arch = "wasm32"))]

use std::{cell::RefCell, rc::Rc};

use serde_json::{Value, json};
use weir::{
    ErrorKind,
    http::{self, Request, Response},
};

/// The requests that a server sees when it answers with these redirects, and then with 200.
fn hops(request: Request, redirects: &[(u16, &str)]) -> weir::Result<Vec<Request>> {
    let redirect = |&(status, location): &(u16, &str)| {
        let mut response = Response::new(status, "");
        response.headers.push(("Location".into(), location.into()));
        response
    };
    let answers: Vec<Response> = redirects.iter().map(redirect).collect();
    let seen = Rc::new(RefCell::new(Vec::new()));
    let noted = seen.clone();
    http::mock(move |request| {
        let answer = answers.get(noted.borrow().len()).cloned();
        noted.borrow_mut().push(request.clone());
        Ok(answer.unwrap_or(Response::new(200, "")))
    });
    request.send().map(|_| seen.take())
}

fn last(request: Request, redirects: &[(u16, &str)]) -> Request {
    hops(request, redirects).unwrap().pop().unwrap()
}

#[test]
fn a_url_is_encoded_where_it_must_be() {
    let sent = |request| last(request, &[]).url;
    assert_eq!(sent(Request::get("HTTP://A.test:80")), "http://a.test/");
    assert_eq!(
        sent(Request::get("http://[::1]:81/å b%20[1]?c[]=|#d")),
        "http://[::1]:81/%C3%A5%20b%20%5B1%5D?c%5B%5D=%7C"
    );
    let request = Request::get("https://a.test/#top").query("q", "a&b=c/%");
    assert_eq!(
        sent(request.query("n", 1.5)),
        "https://a.test/?q=a%26b%3Dc%2F%25&n=1.5"
    );
}

#[test]
fn a_bad_url_refuses_its_row_and_is_not_quoted() {
    for (url, cause) in [
        ("secret", "does not start with `http://`"),
        ("ftp://a.test/secret", "does not start with `http://`"),
        ("http:///secret", "has no host"),
        ("http://a.test:secret/", "is malformed"),
        ("http://me:secret@a.test/", "holds credentials"),
    ] {
        let error = Request::get(url).send().unwrap_err();
        let reason = error.reason();
        assert_eq!(error.kind(), ErrorKind::Refuse);
        assert!(
            reason.contains(cause) && !reason.contains("secret"),
            "{reason}"
        );
        assert!(reason.contains("tests/http.rs:"), "{reason}");
    }
    let error = hops(Request::get("http://a.test/b"), &[(302, "ftp://c")]).unwrap_err();
    let cause = "http://a.test redirects to a URL that does not start with";
    assert!(error.reason().starts_with(cause), "{error}");
}

#[test]
fn a_location_is_relative_to_its_request() {
    for (location, url) in [
        ("../d?e[]#f", "http://a.test/d?e%5B%5D"),
        ("?page=2", "http://a.test/b/c?page=2"),
        ("//b.test/å", "http://b.test/%C3%A5"),
    ] {
        let request = Request::get("http://a.test/b/c?page=1");
        assert_eq!(last(request, &[(302, location)]).url, url);
    }
}

#[test]
fn only_307_and_308_repeat_a_post() {
    let post = Request::post("http://a.test/").json(&[1]).unwrap();
    assert_eq!(post.headers[0].1, "application/json");
    for status in [301, 302, 303] {
        let get = Request::get("http://a.test/");
        assert_eq!(last(post.clone(), &[(status, "/")]), get);
    }
    for status in [307, 308] {
        assert_eq!(last(post.clone(), &[(status, "/")]), post);
    }
}

#[test]
fn credentials_stay_with_their_origin() {
    let request = Request::get("https://a.test/")
        .header("Authorization", "Bearer x")
        .header("cookie", "a=b")
        .header("accept", "*/*");
    for other in ["https://b.test/", "https://a.test:444/", "http://a.test/"] {
        let redirects = [
            (302, "https://A.test:443/"),
            (302, other),
            (302, "https://a.test/"),
        ];
        let seen = hops(request.clone(), &redirects).unwrap();
        let headers: Vec<usize> = seen.iter().map(|it| it.headers.len()).collect();
        assert_eq!(headers, [3, 3, 1, 1]);
    }
}

#[test]
fn ten_redirects_are_followed_and_no_more() {
    let request = Request::get("http://a.test/");
    assert_eq!(hops(request.clone(), &[(302, "/"); 10]).unwrap().len(), 11);
    let error = hops(request, &[(302, "/"); 11]).unwrap_err();
    assert!(error.reason().contains("more than 10 times"), "{error}");
}

#[test]
fn a_body_is_read_as_text_or_json_without_being_quoted() {
    let response = Response::new(200, "\u{feff}\"secret\"");
    assert_eq!(response.json::<Value>().unwrap(), json!("secret"));
    let error = response.json::<u8>().unwrap_err();
    assert_eq!(error.reason(), "expected u8 at line 1 column 8");
    assert!(Response::new(200, [0xff]).text().is_err());
}

#[test]
fn a_request_that_nothing_answers_names_the_mock() {
    let error = Request::get("http://a.test/").send().unwrap_err();
    assert!(error.reason().contains("`weir::http::mock`"), "{error}");
}
