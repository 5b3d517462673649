//! Just enough HTTP to hand one page its shaders, and to take its answer.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

const PAGE: &str = include_str!("page.html");

/// Serves the page on loopback until the process ends. Returns its address, and where its answer will arrive.
pub fn serve(shaders_json: String) -> io::Result<(String, Receiver<Vec<u8>>)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = format!("http://{}/", listener.local_addr()?);
    let (answers, receiver) = mpsc::channel();
    let shaders: Arc<str> = shaders_json.into();
    thread::spawn(move || {
        // A thread for each, because a browser opens connections that it never uses.
        for stream in listener.incoming().flatten() {
            let (shaders, answers) = (shaders.clone(), answers.clone());
            thread::spawn(move || respond(&stream, &shaders, &answers));
        }
    });
    Ok((address, receiver))
}

fn respond(mut stream: &TcpStream, shaders: &str, answers: &Sender<Vec<u8>>) -> io::Result<()> {
    let (path, body) = read_request(BufReader::new(stream))?;
    let (kind, content) = match path.as_str() {
        "/" => ("text/html", PAGE),
        "/shaders" => ("application/json", shaders),
        _ => ("text/plain", ""),
    };
    let headers =
        format!("Content-Type: {kind}; charset=utf-8\r\nContent-Length: {}\r\nConnection: close", content.len());
    write!(stream, "HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{content}")?;
    if path == "/answer" {
        // Nobody listens once the browser has run out of time.
        _ = answers.send(body);
    }
    Ok(())
}

/// The path and the body of a request.
fn read_request(mut reader: impl BufRead) -> io::Result<(String, Vec<u8>)> {
    let (mut path, mut length) = (None, 0);
    for line in reader.by_ref().lines() {
        let line = line?.to_lowercase();
        if line.is_empty() {
            break;
        }
        path.get_or_insert_with(|| line.split(' ').nth(1).unwrap_or_default().to_owned());
        if let Some(value) = line.strip_prefix("content-length:") {
            length = value.trim().parse().map_err(io::Error::other)?;
        }
    }
    let mut body = vec![0; length];
    reader.read_exact(&mut body)?;
    Ok((path.unwrap_or_default(), body))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_read_to_its_stated_length() {
        let read = |request: &str| read_request(request.as_bytes());
        let post = "POST /answer HTTP/1.1\r\nHost: localhost\r\nContent-Length: 6\r\n\r\n[null]more";
        assert_eq!(read(post).unwrap(), ("/answer".into(), b"[null]".to_vec()));
        assert_eq!(read("GET / HTTP/1.1\r\n\r\n").unwrap(), ("/".into(), Vec::new()));
        assert!(read("POST /answer HTTP/1.1\r\nContent-Length: 6\r\n\r\n[nu").is_err());
    }
}
