//! Downloads, from a stand-in for the Hub on the loopback interface.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use assert_cmd::assert::{Assert, OutputAssertExt};

use crate::{Sandbox, stderr};

/// What the server does when it is asked for the weights.
#[derive(Clone, Copy, Default, PartialEq)]
enum Mood {
    #[default]
    Helpful,
    Failing,
    /// Sends half, after saying how much would come.
    BreaksOff,
    /// Sends half, and closes the connection as if that were all.
    EndsEarly,
    Silent,
}

#[derive(Default)]
struct State {
    mood: Mood,
    requests: usize,
}

/// Serves the sandbox's folder `model` as `owner/animals`.
struct Server {
    sandbox: Sandbox,
    address: String,
    state: Arc<Mutex<State>>,
}

impl Server {
    fn start() -> Self {
        let (sandbox, listener) = (Sandbox::with_model(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (folder, state) = (sandbox.0.path().join("model"), Arc::<Mutex<State>>::default());
        let server =
            Self { sandbox, address: format!("http://{}", listener.local_addr().unwrap()), state: state.clone() };
        std::thread::spawn(move || listener.incoming().for_each(|stream| _ = answer(stream.unwrap(), &folder, &state)));
        server
    }

    fn predict(&self, model: &str, mood: Mood) -> Assert {
        *self.state.lock().unwrap() = State { mood, requests: 0 };
        let mut command = self.sandbox.command(&format!("predict --model {model} barks"));
        for name in ["HF_HUB_OFFLINE", "HF_TOKEN", "ALL_PROXY", "HTTPS_PROXY", "HTTP_PROXY"] {
            command.env_remove(name).env_remove(name.to_lowercase());
        }
        let patience = if mood == Mood::Silent { "2" } else { "60" };
        command.env("HF_ENDPOINT", &self.address).env("HF_HUB_DOWNLOAD_TIMEOUT", patience).assert()
    }
}

fn answer(mut stream: TcpStream, folder: &Path, state: &Mutex<State>) -> std::io::Result<()> {
    let request: Vec<String> =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let file = request[0].split(' ').nth(1).and_then(|url| url.strip_prefix("/owner/animals/resolve/main/"));
    let mood = {
        let mut state = state.lock().unwrap();
        state.requests += 1;
        if file == Some("model.safetensors") { state.mood } else { Mood::Helpful }
    };
    let path = file.map_or(PathBuf::new(), |file| folder.join(file));
    let (Ok(contents), false) = (std::fs::read(path), mood == Mood::Failing) else {
        let status = if mood == Mood::Failing { 503 } else { 404 };
        return write!(stream, "HTTP/1.1 {status} No\r\nConnection: close\r\n\r\n");
    };
    let range = request.iter().find_map(|line| line.strip_prefix("Range: bytes=")?.split_once('-')).unwrap();
    let (start, size) = (range.0.parse::<usize>().unwrap(), contents.len());
    let end = range.1.parse().map_or(size, |last: usize| last + 1);
    let tag = file.unwrap().replace('.', "-");
    write!(stream, "HTTP/1.1 206 Here\r\nConnection: close\r\nETag: {tag}\r\nX-Repo-Commit: 1\r\n")?;
    if mood != Mood::EndsEarly {
        write!(stream, "Content-Length: {}\r\n", end - start)?;
    }
    write!(stream, "Content-Range: bytes {start}-{}/{size}\r\n\r\n", end - 1)?;
    let sent = if mood == Mood::Helpful { end } else { (start + end).div_ceil(2) };
    stream.write_all(&contents[start..sent])?;
    if mood == Mood::Silent && sent < end {
        stream.read_to_end(&mut Vec::new())?;
    }
    Ok(())
}

#[test]
fn a_failed_download_is_named_with_its_cause_and_harms_no_later_one() {
    let server = Server::start();
    let failures = [
        (Mood::Failing, "503"),
        (Mood::EndsEarly, "and the server had promised"),
        (Mood::BreaksOff, "closed before all bytes were read"),
        (Mood::Silent, "the server was silent for 2s"),
    ];
    for (mood, cause) in failures {
        let error = stderr(&server.predict("owner/animals", mood).code(1));
        assert!(
            error.contains("cannot download model.safetensors of `owner/animals`") && error.contains(cause),
            "{error}"
        );
    }
    server.predict("owner/animals", Mood::Helpful).success().stdout("dog\n");
    assert!(stderr(&server.predict("owner/plants", Mood::Helpful).code(2)).contains("the Hub offers no such model"));
}

#[test]
fn a_cached_model_loads_without_the_network() {
    let server = Server::start();
    std::fs::remove_file(server.sandbox.0.path().join("model/singlet.json")).unwrap();
    for _ in 0..2 {
        server.predict("owner/animals", Mood::Helpful).success().stdout("dog\n");
    }
    assert_eq!(server.state.lock().unwrap().requests, 0, "not even for the file that the model lacks");
    server.sandbox.run("predict --model owner/animals barks").success().stdout("dog\n");
}
