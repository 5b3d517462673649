//! Running other programs, and the environment to run them in.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Variables to add to a command's environment.
#[derive(Clone, Default)]
pub struct Environment(Vec<(&'static str, OsString)>);

impl Environment {
    pub fn set(&mut self, name: &'static str, value: impl Into<OsString>) {
        self.0.push((name, value.into()));
    }

    /// Puts `folders` before those that the search path `name` already has.
    pub fn prepend(&mut self, name: &'static str, folders: &[PathBuf]) -> Result<()> {
        let inherited = env::var_os(name).unwrap_or_default();
        // An empty entry would mean the current directory.
        let inherited = env::split_paths(&inherited).filter(|folder| !folder.as_os_str().is_empty());
        let joined = env::join_paths(folders.iter().cloned().chain(inherited));
        self.set(name, joined.with_context(|| format!("adding {folders:?} to {name}"))?);
        Ok(())
    }

    /// Both environments at once. A variable on which they differ is taken for a search path, and gets both values.
    pub fn merged(mut self, other: &Self) -> Result<Self> {
        for (name, theirs) in &other.0 {
            match self.0.iter_mut().find(|(known, _)| known == name) {
                Some((_, ours)) if ours == theirs => {}
                Some((_, ours)) => *ours = env::join_paths(env::split_paths(ours).chain(env::split_paths(theirs)))?,
                None => self.set(name, theirs),
            }
        }
        Ok(self)
    }

    pub fn apply<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.envs(self.0.iter().cloned())
    }
}

/// Runs a command to its end, and fails unless it succeeds. Returns its stdout; the error quotes its stderr.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("starting `{}`", name_of(command)))?;
    ensure!(output.status.success(), "`{}` failed ({}){}", name_of(command), output.status, quote(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Runs a command on this terminal, and fails unless it succeeds.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("starting `{}`", name_of(command)))?;
    ensure!(status.success(), "`{}` failed ({status})", name_of(command));
    Ok(())
}

/// The last lines of a program's stderr, to follow a message.
pub fn quote(stderr: &[u8]) -> String {
    let text = String::from_utf8_lossy(stderr);
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    lines[lines.len().saturating_sub(4)..].iter().map(|line| format!("\n    {line}")).collect()
}

pub fn is_on_path(program: &str) -> bool {
    let file = format!("{program}{}", env::consts::EXE_SUFFIX);
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(&file).is_file())
}

fn name_of(command: &Command) -> String {
    Path::new(command.get_program()).file_name().unwrap_or_default().to_string_lossy().into_owned()
}
