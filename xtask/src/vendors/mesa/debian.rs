//! Packages of another Debian suite than the system's, from the system's own mirror.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::packages::entries;
use crate::process::output_of;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// An apt that knows one suite, takes nothing to be installed, and writes only to its own folder.
pub struct Suite {
    folder: PathBuf,
}

impl Suite {
    /// `kinds` are the indexes to fetch: `deb`, `deb-src` or both.
    pub fn open(name: &str, kinds: &[&str], folder: &Path) -> Result<Self> {
        let mirror = system_mirror()?;
        for part in ["lists/partial", "archives/partial", "sources.d"] {
            fs::create_dir_all(folder.join(part))?;
        }
        let sources = kinds.iter().map(|kind| format!("{kind} [signed-by={KEYRING}] {mirror} {name} main\n"));
        fs::write(folder.join("sources.list"), sources.collect::<String>())?;
        fs::write(folder.join("status"), "")?;
        let here = folder.display();
        let settings = format!(
            r#"#clear APT::Update;
            #clear APT::Default-Release;
            #clear Acquire::IndexTargets::deb::DEP-11;
            Dir::Etc::sourcelist "{here}/sources.list";
            Dir::Etc::sourceparts "{here}/sources.d";
            Dir::State::lists "{here}/lists";
            Dir::State::status "{here}/status";
            Dir::Cache "{here}";
            Dir::Cache::archives "{here}/archives";
            Debug::NoLocking "true";
            Acquire::Languages "none";
            Acquire::Retries "3";
            "#
        );
        fs::write(folder.join("apt.conf"), settings)?;
        let suite = Self { folder: folder.into() };
        output_of(suite.apt().args(["update", "--error-on=any"]))?;
        Ok(suite)
    }

    /// Unpacks `packages` into `tree`, with all that they depend on, down to the C library.
    pub fn unpack_with_dependencies(&self, packages: &[&str], tree: &Path) -> Result<()> {
        output_of(self.apt().args(["install", "--download-only", "--no-install-recommends", "--yes"]).args(packages))?;
        self.extract(tree)
    }

    /// Unpacks `packages` alone into `tree`.
    pub fn unpack(&self, packages: &[&str], tree: &Path) -> Result<()> {
        output_of(self.apt().arg("download").args(packages))?;
        self.extract(tree)
    }

    /// Downloads the upstream sources of `package`, and returns the archive's path.
    pub fn upstream_sources(&self, package: &str) -> Result<PathBuf> {
        output_of(self.apt().args(["source", "--download-only", "--tar-only", package]))?;
        let archives = entries(&self.archives(), |name| name.contains(".orig.tar.") && !name.ends_with(".asc"));
        archives.into_iter().next().with_context(|| format!("apt fetched no sources of {package}"))
    }

    fn extract(&self, tree: &Path) -> Result<()> {
        for archive in entries(&self.archives(), |name| name.ends_with(".deb")) {
            output_of(Command::new("dpkg-deb").arg("--extract").arg(archive).arg(tree))?;
        }
        Ok(())
    }

    fn archives(&self) -> PathBuf {
        self.folder.join("archives")
    }

    fn apt(&self) -> Command {
        let mut command = Command::new("apt-get");
        command.arg("--quiet").arg("--config-file").arg(self.folder.join("apt.conf")).current_dir(self.archives());
        command
    }
}

fn system_mirror() -> Result<String> {
    let release = fs::read_to_string("/etc/os-release").context("reading /etc/os-release")?;
    let format = ["indextargets", "--no-release-info", "--format", "$(RELEASE) $(COMPONENT) $(REPO_URI)"];
    let sources = output_of(Command::new("apt-get").args(format))?;
    mirror_among(&release, &sources)
        .map(String::from)
        .context("the system's apt has no Debian mirror among its sources")
}

/// The source that serves the system's own release. The others serve security updates, or are third parties'.
fn mirror_among<'a>(os_release: &str, sources: &'a str) -> Option<&'a str> {
    let field = |key| os_release.lines().find_map(|line| Some(line.strip_prefix(key)?.trim_matches('"')));
    field("ID=").filter(|&id| id == "debian")?;
    let wanted = format!("{} main ", field("VERSION_CODENAME=")?);
    sources.lines().find_map(|line| line.strip_prefix(&wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mirror_is_the_source_of_the_release_itself() {
        let sources = "bookworm-security main http://security.example/\nbookworm stable http://vendor.example/\n\
                       bookworm main http://mirror.example/debian/\n";
        let debian = "VERSION_ID=\"12\"\nVERSION_CODENAME=bookworm\nID=debian\n";
        assert_eq!(mirror_among(debian, sources), Some("http://mirror.example/debian/"));
        assert_eq!(mirror_among("ID=ubuntu\nVERSION_CODENAME=noble\n", "noble main http://mirror.example/\n"), None);
    }
}
