//! Downloads, from stand-ins for the Hub on the loopback interface.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use assert_cmd::assert::{Assert, OutputAssertExt};

use crate::{Sandbox, stderr};

const COMMIT: &str = "1111111111111111111111111111111111111111";
const NEWER_COMMIT: &str = "2222222222222222222222222222222222222222";
const WEIGHTS: &str = "model.safetensors";
/// A file that a model need not have.
const OPTIONAL: &str = "singlet.json";
const CACHED: &str = "hub/hub/models--owner--animals";

#[derive(Clone, Debug, PartialEq)]
enum Answer {
    File,
    Status(u16),
    /// 429, with the seconds to wait.
    Pause(u32),
    Redirect(String),
    /// Closes the connection without a word.
    Hangup,
    /// Sends half, after saying how much would come.
    BreaksOff,
    /// Sends half, and closes the connection as if that were all.
    EndsEarly,
    /// Sends half, and keeps the connection open.
    Stalls,
    Silent,
}

#[derive(Clone, Debug)]
struct Request {
    method: String,
    revision: String,
    file: String,
    token: Option<String>,
    /// How many requests with this method and file came before it.
    repeats: usize,
}

impl Request {
    fn is(&self, method: &str, file: &str) -> bool {
        self.method == method && self.file == file
    }
}

struct State {
    script: Box<dyn Fn(&Request) -> Answer + Send>,
    requests: Vec<Request>,
}

/// Serves the sandbox's folder `model` as `owner/animals`. Like a mirror, it has only `resolve`, and names no commit
/// when a file is absent. Its main branch moves on after the config has been fetched.
struct Server {
    address: String,
    state: Arc<Mutex<State>>,
}

impl Server {
    fn start(sandbox: &Sandbox) -> Self {
        let (folder, listener) = (sandbox.0.path().join("model"), TcpListener::bind("127.0.0.1:0").unwrap());
        let state = Arc::new(Mutex::new(State { script: Box::new(|_| Answer::File), requests: Vec::new() }));
        let server = Self { address: format!("http://{}", listener.local_addr().unwrap()), state: state.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let (folder, state) = (folder.clone(), state.clone());
                std::thread::spawn(move || serve(stream?, &folder, &state));
            }
        });
        server
    }

    /// Also forgets the requests so far.
    fn follow(&self, script: impl Fn(&Request) -> Answer + Send + 'static) {
        *self.state.lock().unwrap() = State { script: Box::new(script), requests: Vec::new() };
    }

    /// Gives `answer` to the first `times` requests with this method and file.
    fn fail(&self, method: &'static str, file: &'static str, answer: Answer, times: usize) {
        self.follow(
            move |request| {
                if request.is(method, file) && request.repeats < times { answer.clone() } else { Answer::File }
            },
        );
    }

    fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }

    fn count(&self, method: &str, file: &str) -> usize {
        self.requests().iter().filter(|request| request.is(method, file)).count()
    }
}

fn serve(mut stream: TcpStream, folder: &Path, state: &Mutex<State>) -> std::io::Result<()> {
    let lines: Vec<String> =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some((method, rest)) = lines.first().and_then(|line| line.split_once(' ')) else { return Ok(()) };
    let url = rest.trim_end_matches(" HTTP/1.1");
    let path = url.split_once("/owner/animals/resolve/").and_then(|(_, path)| path.split_once('/'));
    let (revision, file) = path.unwrap_or_default();
    let token = lines.iter().find_map(|line| line.strip_prefix("authorization: Bearer ")).map(String::from);
    let answer = {
        let mut state = state.lock().unwrap();
        let repeats = state.requests.iter().filter(|request| request.is(method, file)).count();
        let request = Request { method: method.into(), revision: revision.into(), file: file.into(), token, repeats };
        state.requests.push(request.clone());
        (state.script)(&request)
    };

    let contents = fs::read(folder.join(file)).unwrap_or_default();
    let commit = if revision == "main" && !file.ends_with("config.json") { NEWER_COMMIT } else { COMMIT };
    let (size, half) = (contents.len(), &contents[..contents.len() / 2]);
    let about = format!("ETag: \"{file}\"\r\nX-Repo-Commit: {commit}\r\n");
    let sized = format!("{about}Content-Length: {size}\r\n");
    let (status, headers, body) = match &answer {
        Answer::Hangup => return Ok(()),
        Answer::Silent => return stream.read_to_end(&mut Vec::new()).map(drop),
        Answer::Status(status) => (*status, String::new(), &b"an error page"[..]),
        Answer::Pause(seconds) => (429, format!("Retry-After: {seconds}\r\n"), &[][..]),
        _ if contents.is_empty() => (404, String::new(), &[][..]),
        Answer::Redirect(host) => (302, format!("{about}X-Linked-Size: {size}\r\nLocation: {host}{url}\r\n"), &[][..]),
        Answer::File => (200, sized, &contents[..]),
        Answer::BreaksOff | Answer::Stalls => (200, sized, half),
        Answer::EndsEarly => (200, about, half),
    };
    write!(stream, "HTTP/1.1 {status} Answer\r\nConnection: close\r\n{headers}\r\n")?;
    if method == "GET" {
        stream.write_all(body)?;
    }
    if answer == Answer::Stalls {
        stream.read_to_end(&mut Vec::new())?;
    }
    Ok(())
}

/// A user with an empty cache, and the Hub.
struct Setup {
    sandbox: Sandbox,
    hub: Server,
}

impl Setup {
    fn new() -> Self {
        let sandbox = Sandbox::with_model();
        Self { hub: Server::start(&sandbox), sandbox }
    }

    fn path(&self, file: &str) -> PathBuf {
        self.sandbox.0.path().join(file)
    }

    fn command(&self, model: &str) -> Command {
        let mut command = self.sandbox.command(&format!("predict --model {model} barks"));
        for name in ["ALL_PROXY", "HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"] {
            command.env_remove(name).env_remove(name.to_lowercase());
        }
        for name in ["HF_HUB_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN"] {
            command.env_remove(name);
        }
        command.env("HF_ENDPOINT", &self.hub.address).env("HF_HUB_DOWNLOAD_TIMEOUT", "60");
        command
    }

    fn predict(&self, variables: &[(&str, &str)]) -> Assert {
        self.command("owner/animals").envs(variables.iter().copied()).assert()
    }

    #[track_caller]
    fn succeeds(&self, variables: &[(&str, &str)]) -> String {
        stderr(&self.predict(variables).success().stdout("dog\n"))
    }

    #[track_caller]
    fn fails_on(&self, file: &str, cause: &str, variables: &[(&str, &str)]) {
        let stderr = stderr(&self.predict(variables).code(1).stdout(""));
        let error = stderr.split_once(&format!("cannot download {file} of `owner/animals`"));
        assert!(error.is_some_and(|(_, reason)| reason.contains(cause)), "{stderr}");
    }

    fn empty_the_cache(&self) {
        fs::remove_dir_all(self.path("hub")).unwrap();
    }

    /// A cache as other clients leave it: with the files that they wanted, and no word on any other.
    fn cache_all_but(&self, left_out: &str) {
        self.sandbox.write(&format!("{CACHED}/refs/main"), COMMIT);
        for entry in fs::read_dir(self.path("model")).unwrap() {
            let (path, file) = entry.map(|entry| (entry.path(), entry.file_name().into_string().unwrap())).unwrap();
            if file != left_out {
                self.sandbox.write(&format!("{CACHED}/snapshots/{COMMIT}/{file}"), fs::read(path).unwrap());
            }
        }
    }
}

#[test]
fn all_files_come_from_the_commit_of_the_first_answer() {
    let setup = Setup::new();
    setup.succeeds(&[]);
    for request in setup.hub.requests() {
        assert_eq!(request.revision, if request.file == "config.json" { "main" } else { COMMIT }, "{request:?}");
    }
    assert_eq!(setup.sandbox.read(&format!("{CACHED}/refs/main")), COMMIT.as_bytes());
    assert!(setup.path(&format!("{CACHED}/snapshots/{COMMIT}/{WEIGHTS}")).exists());
}

#[test]
fn a_passing_fault_does_not_end_the_run() {
    let setup = Setup::new();
    let faults = [
        ("HEAD", Answer::Status(503), 1),
        ("HEAD", Answer::Hangup, 1),
        ("HEAD", Answer::Pause(0), 4),
        ("GET", Answer::Status(429), 1),
        ("GET", Answer::Status(503), 3),
        ("GET", Answer::Hangup, 1),
        ("GET", Answer::BreaksOff, 1),
        ("GET", Answer::EndsEarly, 1),
    ];
    for (method, answer, times) in faults {
        setup.hub.fail(method, WEIGHTS, answer.clone(), times);
        setup.succeeds(&[]);
        assert!(setup.hub.count(method, WEIGHTS) > times, "{method} {answer:?}");
        setup.empty_the_cache();
    }
}

/// Runs the cases side by side, since each spends its time in pauses.
fn each_fails(cases: &[(&'static str, Answer, &str)], variables: &[(&str, &str)]) {
    std::thread::scope(|scope| {
        for (method, answer, cause) in cases {
            scope.spawn(move || {
                let setup = Setup::new();
                setup.hub.fail(method, WEIGHTS, answer.clone(), usize::MAX);
                setup.fails_on(WEIGHTS, cause, variables);
                setup.hub.follow(|_| Answer::File);
                setup.succeeds(&[]);
            });
        }
    });
}

#[test]
fn a_lasting_fault_is_named_and_harms_no_later_download() {
    let faults = [
        ("HEAD", Answer::Status(403), "403 Forbidden; a private or gated model needs an HF_TOKEN"),
        ("GET", Answer::Status(403), "403 Forbidden; a private or gated model needs an HF_TOKEN"),
        ("HEAD", Answer::Status(503), "503 Service Unavailable"),
        ("GET", Answer::Status(404), "404 Not Found"),
        ("HEAD", Answer::Pause(3600), "asks for a pause of 3600s"),
        ("GET", Answer::EndsEarly, "and the server had promised"),
        ("GET", Answer::BreaksOff, "the connection broke"),
    ];
    each_fails(&faults, &[]);
}

#[test]
fn a_silent_server_is_given_up_on() {
    let cause = "the server was silent for 3s";
    each_fails(&[("HEAD", Answer::Silent, cause), ("GET", Answer::Stalls, cause)], &[("HF_HUB_DOWNLOAD_TIMEOUT", "3")]);
}

#[test]
fn an_unknown_model_is_bad_input() {
    let setup = Setup::new();
    for answer in [Answer::File, Answer::Status(401), Answer::Status(403)] {
        setup.hub.follow(move |_| answer.clone());
        assert!(stderr(&setup.command("owner/plants").assert().code(2)).contains("the Hub offers no such model"));
    }
}

#[test]
fn a_repository_may_have_an_adapters_config_and_no_other() {
    let setup = Setup::new();
    fs::rename(setup.path("model/config.json"), setup.path("model/adapter_config.json")).unwrap();
    // The file is no real adapter's, so loading fails later.
    let error = stderr(&setup.predict(&[]).code(2));
    assert!(!error.contains("no such model"), "{error}");
    assert!(setup.path(&format!("{CACHED}/snapshots/{COMMIT}/adapter_config.json")).exists());
}

#[test]
fn the_token_goes_to_the_hub_and_not_to_the_host_of_a_redirect() {
    let setup = Setup::new();
    let storage = Server::start(&setup.sandbox);
    setup.sandbox.write("elsewhere/token", "from-the-file\n");
    let cases = [
        (Some(("HF_TOKEN", "from-the-variable\n")), "from-the-variable"),
        (Some(("HF_TOKEN_PATH", "elsewhere/token")), "from-the-file"),
        (None, "from-home"),
    ];
    let redirect = Answer::Redirect(storage.address.clone());
    let never_saw_the_token = || storage.requests().iter().all(|request| request.token.is_none());
    for (variable, token) in cases {
        setup.sandbox.write("hub/token", "from-home");
        let redirect = redirect.clone();
        setup.hub.follow(move |_| redirect.clone());
        setup.succeeds(variable.as_slice());
        assert!(setup.hub.requests().iter().all(|request| request.token.as_deref() == Some(token)));
        setup.empty_the_cache();
    }
    assert!(storage.count("GET", WEIGHTS) == cases.len() && never_saw_the_token());

    storage.fail("GET", WEIGHTS, redirect, 2);
    setup.fails_on(WEIGHTS, "would show the token to another host", &[("HF_TOKEN", "secret")]);
    setup.succeeds(&[("HF_TOKEN", "secret"), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")]);
    assert!(storage.count("GET", WEIGHTS) == 3 && never_saw_the_token());
}

#[test]
fn a_proxy_is_used_unless_the_host_is_exempt() {
    let setup = Setup::new();
    let proxy = Server::start(&setup.sandbox);
    setup.succeeds(&[("HTTP_PROXY", &proxy.address), ("NO_PROXY", "127.0.0.1")]);
    assert_eq!((proxy.requests().len(), setup.hub.count("GET", WEIGHTS)), (0, 1));
    setup.empty_the_cache();
    setup.succeeds(&[("HTTP_PROXY", &proxy.address)]);
    assert_eq!((proxy.count("GET", WEIGHTS), setup.hub.count("GET", WEIGHTS)), (1, 1));
}

#[test]
fn a_cached_model_loads_without_the_network() {
    let setup = Setup::new();
    fs::remove_file(setup.path("model").join(OPTIONAL)).unwrap();
    let elsewhere = [("HF_HUB_CACHE", "elsewhere")];
    setup.succeeds(&elsewhere);
    assert!(setup.path("elsewhere/models--owner--animals").exists() && !setup.path("hub").exists());
    setup.hub.follow(|_| Answer::Hangup);
    assert!(!setup.succeeds(&elsewhere).contains("warning"));
    setup.succeeds(&[elsewhere[0], ("HF_HUB_OFFLINE", "1")]);
    assert_eq!(setup.hub.requests().len(), 0, "not even for the file that the model lacks");
}

#[test]
fn the_cache_of_another_client_is_used_and_completed() {
    let setup = Setup::new();
    setup.cache_all_but(OPTIONAL);
    setup.succeeds(&[("HF_HUB_OFFLINE", "1")]);
    // A server that is out of reach, one that does not let this user in, and one that has dropped the commit.
    for answer in [Answer::Pause(3600), Answer::Status(401), Answer::Status(404)] {
        setup.hub.follow(move |_| answer.clone());
        assert!(setup.succeeds(&[]).contains("could not ask the Hub for singlet.json"));
    }
    setup.hub.follow(|_| Answer::File);
    assert!(!setup.succeeds(&[]).contains("warning"));
    let fetched: Vec<Request> = setup.hub.requests().into_iter().filter(|request| request.method == "GET").collect();
    assert!(matches!(&fetched[..], [only] if only.file == OPTIONAL && only.revision == COMMIT), "{fetched:?}");
}

#[test]
fn an_optional_file_that_failed_to_come_is_never_taken_for_absent() {
    let setup = Setup::new();
    setup.hub.fail("HEAD", OPTIONAL, Answer::Status(403), usize::MAX);
    setup.fails_on(OPTIONAL, "403", &[]);
    setup.cache_all_but(OPTIONAL);
    setup.fails_on(OPTIONAL, "403", &[]);
    let offline = stderr(&setup.predict(&[("HF_HUB_OFFLINE", "1")]).code(2));
    assert!(offline.contains("the download of singlet.json failed"), "{offline}");

    setup.empty_the_cache();
    setup.cache_all_but(OPTIONAL);
    setup.hub.fail("GET", OPTIONAL, Answer::Status(403), usize::MAX);
    setup.fails_on(OPTIONAL, "403", &[]);
    setup.hub.follow(|_| Answer::File);
    setup.succeeds(&[]);
}

#[test]
fn processes_that_start_together_download_once() {
    let setup = Setup::new();
    let start = || setup.command("owner/animals").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    for process in [start(), start(), start(), start()] {
        process.wait_with_output().unwrap().assert().success().stdout("dog\n");
    }
    assert_eq!(setup.hub.count("GET", WEIGHTS), 1);
}
