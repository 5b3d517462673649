//! One transfer by `hf-hub`, with what that client lacks: a time limit, another try after a broken connection, and a
//! check that the whole file came.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fs, thread};

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError, HFRepositorySync, HFResult, RepoTypeModel};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use reqwest::redirect::{Action, Attempt, Policy};

use super::hub::{Failure, is_on, variable};
use super::source::CONFIGS;
use crate::error::{Error, Result, quoted};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const USER_AGENT: &str = concat!("singlet/", env!("CARGO_PKG_VERSION"));

/// The pauses before a failed transfer is started again, unless the server names one.
const PAUSES: [Duration; 3] = [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(3)];
/// A server that asks for a longer pause is given up on.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// How long to wait for a file that another program, such as Python's client, is downloading.
const LONGEST_LOCK_WAIT: Duration = Duration::from_secs(1800);

type Repository = HFRepositorySync<RepoTypeModel>;

pub(super) struct Client {
    model: String,
    cache: PathBuf,
    token: Option<String>,
    /// How long the server may be silent.
    timeout: Duration,
    /// Made on first use, since that loads the system's certificates and starts a thread.
    repository: OnceLock<Result<Repository, String>>,
    /// Whether the server is known to have the commit that is asked for.
    has_commit: AtomicBool,
}

/// Why one try failed.
enum Fault {
    Client(HFError),
    Silent,
    WrongSize { received: u64, promised: u64 },
}

impl Client {
    pub fn new(model: &str, home: &Path, cache: &Path) -> Result<Self> {
        Ok(Self {
            model: model.into(),
            cache: cache.into(),
            token: token(home),
            timeout: timeout()?,
            repository: OnceLock::new(),
            has_commit: AtomicBool::new(false),
        })
    }

    /// Fetches `file` into the cache, from `commit` or else from the main branch.
    pub fn download(&self, file: &str, commit: Option<&str>) -> Result<PathBuf, Failure> {
        let repository = self.repository.get_or_init(|| self.connect().map_err(|error| describe(&error)));
        let repository = repository.as_ref().map_err(|reason| Failure::Unanswered(reason.clone()))?;
        let (mut pauses, mut exists) = (PAUSES.into_iter(), false);
        let fault = loop {
            let fault = match self.transfer(repository, file, commit.unwrap_or("main"), &mut exists) {
                Ok(path) => {
                    self.has_commit.store(true, Ordering::Relaxed);
                    return Ok(path);
                }
                Err(fault) => fault,
            };
            let Some(pause) = pauses.next().and_then(|usual| fault.pause(usual)) else { break fault };
            tracing::info!("asking for {file} again in {pause:?}: {}", self.explain(&fault));
            thread::sleep(pause);
        };
        Err(match fault {
            _ if exists => Failure::Interrupted(self.explain(&fault)),
            Fault::Client(HFError::EntryNotFound { .. }) => match commit {
                Some(commit) => self.require_commit(repository, commit).err().unwrap_or(Failure::Absent),
                None => Failure::Absent,
            },
            Fault::Client(HFError::AuthRequired { .. } | HFError::Forbidden { .. }) => {
                Failure::Refused(self.explain(&fault))
            }
            _ => Failure::Unanswered(self.explain(&fault)),
        })
    }

    fn connect(&self) -> HFResult<Repository> {
        let redirects = if self.token.is_some() { Policy::custom(guard_token) } else { Policy::default() };
        let http = reqwest::Client::builder().user_agent(USER_AGENT).read_timeout(self.timeout).redirect(redirects);
        let mut builder = HFClient::builder()
            .client(http.build()?)
            .user_agent(USER_AGENT)
            .endpoint(variable("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.into()))
            .cache_dir(&self.cache)
            // Its own pauses cannot be told from the server's silence, so they are kept short.
            .retry_max_attempts(2)
            .retry_base_delay(Duration::from_millis(50));
        if let Some(token) = &self.token {
            builder = builder.token(token);
        }
        let (owner, name) = hf_hub::split_id(&self.model);
        Ok(builder.build_sync()?.model(owner, name))
    }

    /// One try. It sets `exists` once the server has said that it has the file.
    fn transfer(
        &self,
        repository: &Repository,
        file: &str,
        revision: &str,
        exists: &mut bool,
    ) -> Result<PathBuf, Fault> {
        // The client's first request has no time limit and cannot be interrupted, so it gets a thread that can be left
        // behind. What follows it is limited by the HTTP client's `read_timeout`.
        let (sender, sizes) = mpsc::channel();
        let watcher = Arc::new(Watcher { file: file.into(), sizes: sender, bar: OnceLock::new() });
        let work = {
            let (repository, revision) = (repository.clone(), revision.to_owned());
            move || fetch(&repository, &revision, watcher)
        };
        let worker = thread::Builder::new().name("download".into()).spawn(work).map_err(HFError::Io)?;
        let promised = match sizes.recv_timeout(self.timeout) {
            Ok(size) => Some(size),
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => return Err(Fault::Silent),
        };
        *exists |= promised.is_some();
        let path = worker.join().map_err(|_| HFError::Other("the server's answer makes no sense".into()))??;

        let received = path.metadata().map_err(HFError::Io)?.len();
        let Some(promised) = promised.filter(|&promised| promised != received) else { return Ok(path) };
        // The client saves an error page as if it were the file. Its other way to fetch does look at the status.
        let ask_for_a_byte =
            || repository.download_file_to_bytes().filename(file).revision(revision).range(0..1).send();
        let is_size_known = promised > 0;
        if !is_size_known && ask_for_a_byte().is_ok() {
            return Ok(path);
        }
        discard(&path);
        ask_for_a_byte()?;
        Err(Fault::WrongSize { received, promised })
    }

    /// A server that has dropped a commit answers for each of its files as for one that never existed.
    fn require_commit(&self, repository: &Repository, commit: &str) -> Result<(), Failure> {
        let lacks = |config: &&str| {
            let metadata = repository.get_file_metadata().filepath(*config).revision(commit).send();
            matches!(metadata, Err(HFError::EntryNotFound { .. }))
        };
        if !self.has_commit.load(Ordering::Relaxed) && CONFIGS.iter().all(lacks) {
            return Err(Failure::Unanswered(format!(
                "the server no longer has the commit that is in the cache; to fetch its newest, remove the model from {}",
                self.cache.display()
            )));
        }
        self.has_commit.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn explain(&self, fault: &Fault) -> String {
        let silent = format!("the server was silent for {:?}", self.timeout);
        match fault {
            Fault::Silent => silent,
            Fault::Client(HFError::Request { source, .. }) if source.is_timeout() => silent,
            Fault::Client(HFError::Io(error)) => format!("cannot write in {}: {error}", self.cache.display()),
            Fault::Client(error) => describe(error),
            Fault::WrongSize { received, promised } => {
                format!("{received} bytes came, and the server had promised {promised}")
            }
        }
    }
}

impl From<HFError> for Fault {
    fn from(error: HFError) -> Self {
        Self::Client(error)
    }
}

impl Fault {
    /// How long to wait before another try, if one could help.
    fn pause(&self, usual: Duration) -> Option<Duration> {
        let may_pass = match self {
            Self::Client(HFError::RateLimited { retry_after, .. }) => {
                return Some(retry_after.unwrap_or(usual)).filter(|&pause| pause <= LONGEST_PAUSE);
            }
            Self::Client(HFError::Http { context }) => context.status.is_server_error(),
            // The client has tried again by itself where it could not connect or had no answer.
            Self::Client(HFError::Request { source, .. }) => {
                !(source.is_connect() || source.is_timeout() || source.is_redirect() || source.is_builder())
            }
            Self::Client(HFError::Xet { .. }) | Self::WrongSize { .. } => true,
            Self::Client(_) | Self::Silent => false,
        };
        may_pass.then_some(usual)
    }
}

fn fetch(repository: &Repository, revision: &str, watcher: Arc<Watcher>) -> HFResult<PathBuf> {
    let start = std::time::Instant::now();
    loop {
        let request = repository.download_file().filename(&watcher.file).revision(revision);
        match request.progress(watcher.clone()).send() {
            Err(HFError::CacheLockTimeout { .. }) if start.elapsed() < LONGEST_LOCK_WAIT => {
                tracing::info!("waiting for another program that is downloading {}", watcher.file);
            }
            result => return result,
        }
    }
}

/// `reqwest` drops the token at a redirect that changes host, but sends it again if the new host redirects to itself.
fn guard_token(attempt: Attempt) -> Action {
    let next = attempt.url().origin();
    if let [hub, .., last] = attempt.previous()
        && next == last.origin()
        && next != hub.origin()
    {
        return attempt.error(
            "a second redirect would show the token to another host; for a public model, set HF_HUB_DISABLE_IMPLICIT_TOKEN=1",
        );
    }
    Policy::default().redirect(attempt)
}

/// A wrong file must not stay in the cache, where it would be trusted from then on.
fn discard(path: &Path) {
    // The path is a link to the contents. What cannot be removed is refused when it is read.
    if let Ok(contents) = path.canonicalize() {
        _ = fs::remove_file(contents);
    }
    _ = fs::remove_file(path);
}

/// The cause of `error`. It leaves out the address, which can hold a signature or a password.
fn describe(error: &HFError) -> String {
    match error {
        HFError::AuthRequired { context } | HFError::Forbidden { context } => {
            let message = context.server_message.as_ref().map(|message| format!(" ({})", quoted(message)));
            format!(
                "the server answered {}{}; a private or gated model needs an HF_TOKEN that has access to it",
                context.status,
                message.unwrap_or_default()
            )
        }
        HFError::RateLimited { retry_after: Some(pause), context } => {
            format!("the server answered {}, and asks for a pause of {pause:?}", context.status)
        }
        HFError::Http { context } | HFError::RateLimited { context, .. } => {
            format!("the server answered {}", context.status)
        }
        HFError::EntryNotFound { .. } => "the server answered 404 Not Found".into(),
        HFError::MalformedResponse { what, .. } => format!("the answer is not the Hub's: {what}"),
        HFError::Url(error) => format!("HF_ENDPOINT is not an address: {error}"),
        HFError::Request { source, .. } => {
            let mut cause: &dyn std::error::Error = source;
            while let Some(deeper) = cause.source() {
                cause = deeper;
            }
            match source.url().and_then(|url| url.host_str()) {
                Some(host) if source.is_connect() => format!("cannot connect to {host}: {cause}"),
                _ if source.is_builder() || source.is_redirect() => format!("cannot make the request: {cause}"),
                _ => format!("the connection broke: {cause}"),
            }
        }
        error => error.to_string(),
    }
}

/// Passes on the size that the server promises, and draws a bar on a terminal.
struct Watcher {
    file: String,
    sizes: Sender<u64>,
    bar: OnceLock<ProgressBar>,
}

impl ProgressHandler for Watcher {
    fn on_progress(&self, event: &ProgressEvent) {
        let received = match event {
            ProgressEvent::Download(DownloadEvent::Start { total_bytes, .. }) => {
                _ = self.sizes.send(*total_bytes);
                self.bar.get_or_init(|| announce(&self.file, *total_bytes));
                return;
            }
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                files.iter().map(|file| file.bytes_completed).sum()
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, .. }) => *bytes_completed,
            _ => return,
        };
        if let Some(bar) = self.bar.get() {
            bar.set_position(received);
        }
    }
}

fn announce(file: &str, size: u64) -> ProgressBar {
    if file.ends_with(".safetensors") {
        tracing::info!("fetching {file} ({})", indicatif::HumanBytes(size));
    }
    if !std::io::stderr().is_terminal() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{bar:24} {msg}, {bytes} of {total_bytes}, {eta} left");
    let bar = ProgressBar::new(size).with_style(style.expect("the template is valid"));
    bar.with_message(file.to_owned()).with_finish(ProgressFinish::AndClear)
}

/// The client looks in the same places, but drops a token that ends in a line break and finds no home on Windows.
fn token(home: &Path) -> Option<String> {
    let path = variable("HF_TOKEN_PATH").map_or_else(|| home.join("token"), PathBuf::from);
    let token = variable("HF_TOKEN").or_else(|| Some(fs::read_to_string(path).ok()?.trim().to_owned()))?;
    (!token.is_empty() && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")).then_some(token)
}

fn timeout() -> Result<Duration> {
    let Some(text) = variable("HF_HUB_DOWNLOAD_TIMEOUT") else { return Ok(DEFAULT_TIMEOUT) };
    let timeout = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let refuse =
        || Error::Request(format!("HF_HUB_DOWNLOAD_TIMEOUT must be a number of seconds above 0, not `{text}`"));
    timeout.filter(|timeout| !timeout.is_zero()).ok_or_else(refuse)
}
