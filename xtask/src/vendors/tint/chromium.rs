//! A headless Chromium whose WebGPU runs on SwiftShader.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::packages::{PackageSource, Store, empty_folder, library_folders};
use crate::process::{Environment, is_on_path, output_of, quote};

const PACKAGES: PackageSource = PackageSource::Debian { packages: &["chromium", "chromium-common"], bare: &[] };

const FLAGS: [&str; 10] = [
    "--headless",
    "--no-first-run",
    "--enable-unsafe-webgpu",
    "--use-webgpu-adapter=swiftshader",
    // It is to reach nothing but the page.
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Chromium {
    program: PathBuf,
    environment: Environment,
    /// Such as `Chromium 156.0.8078.73`.
    pub version: String,
}

impl Chromium {
    /// Debian's, fetched if need be, or else the system's.
    pub fn get(store: &Store) -> Result<Self> {
        let mut environment = Environment::default();
        let program = match store.get("chromium", PACKAGES) {
            Ok(tree) => {
                let mut folders = library_folders(&tree);
                // The browser links to libpulse, whose own library is found only where it would have been installed.
                folders.extend(library_folders(&tree).iter().map(|folder| folder.join("pulseaudio")));
                environment.prepend("LD_LIBRARY_PATH", &folders)?;
                tree.join("usr/lib/chromium/chromium")
            }
            Err(_) if is_on_path("chromium") => "chromium".into(),
            Err(error) => return Err(error),
        };
        let banner = output_of(environment.apply(Command::new(&program).arg("--version")))?;
        let version = banner.split_whitespace().take(2).collect::<Vec<_>>().join(" ");
        Ok(Self { program, environment, version })
    }

    /// Opens `address` and waits for the page's answer. The profile and the log go in `folder`.
    pub fn visit(&self, address: &str, answers: &Receiver<Vec<u8>>, folder: &Path, limit: Duration) -> Result<Vec<u8>> {
        empty_folder(folder)?;
        let log = folder.join("chromium.log");
        let mut command = Command::new(&self.program);
        command.args(FLAGS).arg(format!("--user-data-dir={}", folder.join("profile").display()));
        // It refuses to start as root with its sandbox on.
        if output_of(Command::new("id").arg("-u"))?.trim() == "0" {
            command.arg("--no-sandbox");
        }
        // Crash reports and certificates would otherwise go to the user's own folders.
        self.environment.apply(&mut command).env("HOME", folder).env("XDG_CONFIG_HOME", folder);
        command.arg(address).stdout(Stdio::null()).stderr(File::create(&log)?);
        let mut browser = Browser(command.spawn().context("starting Chromium")?);

        let start = Instant::now();
        while start.elapsed() < limit {
            if let Ok(answer) = answers.recv_timeout(Duration::from_millis(200)) {
                return Ok(answer);
            }
            if let Some(status) = browser.0.try_wait()? {
                bail!("Chromium ended ({status}) before it answered{}", quote(&fs::read(log)?));
            }
        }
        bail!("Chromium did not answer in {} s{}", limit.as_secs(), quote(&fs::read(log)?))
    }
}

/// Ends the browser on every path. Its other processes end when it does.
struct Browser(Child);

impl Drop for Browser {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
