//! A bucket against a service that answers as each test says.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, mpsc};

use mr_core::location::Location;
use mr_core::properties::Properties;

use crate::{Entry, FileSystem, Kind, mount};

/// A status with any headers, and a body. With no status, the connection is dropped.
type Answer = (&'static str, String);

/// Also gives each request, as it was sent.
fn serve(answers: Vec<Answer>) -> (Arc<dyn FileSystem>, mpsc::Receiver<String>) {
    let (listener, (tell, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (status, body) in answers {
            let (mut stream, mut request) = (BufReader::new(listener.accept().unwrap().0), String::new());
            while stream.read_line(&mut request).unwrap() > 2 {}
            let len = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            stream.by_ref().take(len.unwrap_or(0)).read_to_string(&mut request).unwrap();
            let _ = tell.send(request);
            if !status.is_empty() {
                // The body ends with the connection.
                write!(stream.get_mut(), "HTTP/1.1 {status}\r\nconnection: close\r\n\r\n{body}").unwrap();
            }
        }
    });
    let settings =
        [("fs.s3a.endpoint", &*endpoint), ("fs.s3a.access.key", "id"), ("fs.s3a.secret.key", "key")];
    (
        mount(&Location::parse("s3://b".as_ref()).unwrap(), &Properties::new(settings).unwrap()).unwrap(),
        requests,
    )
}

fn refusal(status: &'static str, code: &str) -> Answer {
    (status, format!("<Error><Code>{code}</Code><Token>hush</Token></Error>"))
}

/// Keys that end in a slash are folders, unless `is_flat`.
fn listing(prefix: &str, keys: &[&str], is_flat: bool) -> Answer {
    let item = |key: &&str| match key.ends_with('/') && *key != prefix && !is_flat {
        true => format!("<CommonPrefixes><Prefix>{key}</Prefix></CommonPrefixes>"),
        false => format!("<Contents><Key>{key}</Key><Size>1</Size></Contents>"),
    };
    (
        "200 OK",
        format!("<List><EncodingType>url</EncodingType>{}</List>", keys.iter().map(item).collect::<String>()),
    )
}

fn read(bucket: &dyn FileSystem) -> std::io::Result<String> {
    std::io::read_to_string(
        bucket.read(&Entry { path: "a".into(), len: 4, ..Entry::default() }, 0..4).unwrap(),
    )
}

#[test]
fn throttling_a_lost_connection_and_a_wrong_region_only_cost_a_try() {
    let elsewhere = refusal("301 Moved\r\nx-amz-bucket-region: eu-west-1", "PermanentRedirect");
    let (bucket, requests) = serve(vec![
        refusal("503 Busy", "SlowDown"),
        ("", String::new()),
        elsewhere,
        ("206 OK", "pear".into()),
    ]);
    assert_eq!(read(&*bucket).unwrap(), "pear");
    assert!(requests.iter().last().unwrap().contains("/eu-west-1/s3/"));
}

#[test]
fn a_refusal_is_explained_by_its_code_and_quotes_nothing_else() {
    for (status, code, words) in [
        ("403 No", "InvalidObjectState", "archived"),
        ("403 No", "Odd", "credentials (Odd)"),
        ("400 No", "Odd", "Odd"),
    ] {
        let shown = read(&*serve(vec![refusal(status, code)]).0).unwrap_err().to_string();
        assert!(shown.contains(words) && !shown.contains("hush"), "{shown}");
    }
}

#[test]
fn an_odd_key_spoils_no_other() {
    let first = listing("in/", &["in/", "in/a+b%2B", "in//", "in/../", "in/sub/"], false);
    let (bucket, _) = serve(vec![first, listing("in//", &["in//c"], false)]);
    let entries = bucket.list("in".as_ref(), &|_| true).unwrap();
    let found: Vec<_> = entries.iter().map(|entry| (entry.path.to_str().unwrap(), entry.kind)).collect();
    assert_eq!(
        found,
        [
            ("in/%2E%2E", Kind::Other),
            ("in/a b+", Kind::File),
            ("in//c", Kind::File),
            ("in/sub", Kind::Folder)
        ]
    );
}

#[test]
fn a_listing_that_repeats_itself_ends() {
    let page = || {
        (
            "200 OK",
            "<List><IsTruncated>true</IsTruncated><NextContinuationToken>t</NextContinuationToken></List>"
                .into(),
        )
    };
    assert!(
        format!("{:#}", serve(vec![page(), page()]).0.list("in".as_ref(), &|_| true).unwrap_err())
            .contains("no end")
    );
}

#[test]
fn a_removal_takes_markers_too_in_one_request_or_says_what_it_left() {
    let remove = |last: Vec<Answer>| {
        let keys = listing("in/", &["in/", "in//InternalError"], true);
        let (bucket, requests) = serve([vec![("404 No", String::new()); 2], vec![keys], last].concat());
        (
            bucket.remove(Path::new("in")).map_err(|error| format!("{error:#}")),
            Vec::from_iter(requests.iter().skip(3)),
        )
    };
    let done = ("200 OK", "<Result><Deleted><Key>in//InternalError</Key></Deleted></Result>".to_owned());
    let (removed, requests) = remove(vec![refusal("200 OK", "InternalError"), done]);
    assert!(
        removed.is_ok()
            && requests[1].contains("<Key>in/</Key></Object><Object><Key>in//InternalError</Key>")
    );

    let denied = "<Result><Error><Key>in/</Key><Code>AccessDenied</Code></Error></Result>";
    assert!(remove(vec![("200 OK", denied.into())]).0.unwrap_err().contains("did not delete \"in/\""));

    let (removed, requests) =
        remove([vec![refusal("501 No", "NotImplemented")], vec![("204 OK", String::new()); 2]].concat());
    assert!(removed.is_ok() && requests[1..].iter().any(|request| request.starts_with("DELETE /b/in/ ")));
}

fn bare(status: &'static str) -> Answer {
    (status, String::new())
}

#[test]
fn a_file_is_removed_without_the_folder_of_its_name() {
    let (bucket, requests) = serve(vec![bare("200 OK\r\ncontent-length: 3"), bare("204 OK")]);
    bucket.remove("d".as_ref()).unwrap();
    assert!(requests.iter().last().unwrap().starts_with("DELETE /b/d "));
}

#[test]
fn a_key_that_has_no_name_is_not_said_to_be_removed() {
    let (bucket, _) = serve(vec![bare("404 No"), listing("", &[], true)]);
    assert!(bucket.remove("d/%2E".as_ref()).unwrap_err().to_string().contains("the folder that holds it"));
}

#[test]
fn an_answer_that_s3_would_not_give_is_not_taken_for_emptiness() {
    let page = ("200 OK\r\ncontent-type: text/html", "<html><body/></html>".into());
    let unlisted = serve(vec![page]).0.list("in".as_ref(), &|_| true).unwrap_err();
    let no_len = serve(vec![bare("200 OK"), listing("", &[], true)]).0.stat("a".as_ref()).unwrap_err();
    assert!([unlisted, no_len].iter().all(|error| format!("{error:#}").contains("not that of S3")));
}

#[test]
fn a_reader_that_has_failed_skips_nothing() {
    let (bucket, _) = serve(vec![refusal("403 No", "Odd")]);
    let mut reader = bucket.read(&Entry { path: "a".into(), len: 4, ..Entry::default() }, 0..4).unwrap();
    assert!(reader.read(&mut [0]).is_err() && reader.read(&mut [0]).is_err());
}

fn free() -> Vec<Answer> {
    vec![bare("404 No"), listing("", &[], true)]
}

fn uploaded() -> Vec<Answer> {
    vec![("200 OK", "<Result><UploadId>1</UploadId></Result>".into()), bare("200 OK\r\netag: e")]
}

#[test]
fn a_completion_that_ends_in_nothing_is_sent_again_and_one_that_is_unknown_is_looked_for() {
    let cut = ("200 OK", "<?xml version=\"1.0\"?>\n  ".into());
    let end = vec![cut, refusal("404 No", "NoSuchUpload"), bare("404 No"), bare("204 OK")];
    let (bucket, requests) = serve([free(), uploaded(), free(), end].concat());
    assert!(bucket.create("a".as_ref(), Kind::File, 0, false).unwrap().finish().is_err());
    let methods: Vec<_> =
        requests.iter().map(|request| request.split(' ').next().unwrap().to_owned()).collect();
    assert_eq!(methods[6..], ["POST", "POST", "HEAD", "DELETE"]);
}

#[test]
fn two_files_cannot_become_one_object() {
    let (bucket, _) = serve([free(), uploaded(), vec![bare("204 OK")]].concat());
    let mut tree = bucket.create("t".as_ref(), Kind::Folder, 0, false).unwrap();
    tree.add("a/x".as_ref(), Kind::File, 0).unwrap();
    assert!(tree.add("a/x".as_ref(), Kind::File, 0).unwrap_err().to_string().contains("both become"));
}
