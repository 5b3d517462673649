//! Keeps a command from writing over what it reads, or one of its outputs over another.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use singlet_models::Model;

use crate::terminal::BadInput;

/// The files that a command uses.
#[derive(Default)]
pub struct Files {
    /// Each with what it holds.
    inputs: Vec<(&'static str, PathBuf)>,
    /// Each with the flag that names it.
    outputs: Vec<(&'static str, PathBuf)>,
}

/// What a file is, however its path is spelt.
#[derive(PartialEq)]
enum Identity {
    /// Its device and inode, which its hard links share.
    #[cfg(unix)]
    Inode(u64, u64),
    Path(PathBuf),
}

impl Files {
    pub fn reads<P: Into<PathBuf>>(mut self, what: &'static str, paths: impl IntoIterator<Item = P>) -> Self {
        self.inputs.extend(paths.into_iter().map(|path| (what, path.into())));
        self
    }

    /// Adds the files of the model `name`, if there is any output so far that could be one of them.
    pub fn reads_model(self, name: Option<&Path>) -> Result<Self> {
        let paths = name.filter(|_| !self.outputs.is_empty()).map(Model::files_of).transpose()?;
        Ok(self.reads("the model", paths.unwrap_or_default()))
    }

    pub fn writes<P: Into<PathBuf>>(mut self, flag: &'static str, paths: impl IntoIterator<Item = P>) -> Self {
        self.outputs.extend(paths.into_iter().map(|path| (flag, path.into())));
        self
    }

    /// Refuses an output that is an input, or another flag's output.
    pub fn check(&self) -> Result<()> {
        let identify = |files: &[(_, PathBuf)]| files.iter().map(|(_, path)| identity(path)).collect::<Vec<_>>();
        let (inputs, outputs) = (identify(&self.inputs), identify(&self.outputs));
        for ((flag, path), output) in self.outputs.iter().zip(&outputs).filter(|(_, output)| output.is_some()) {
            if let Some(((what, _), _)) = self.inputs.iter().zip(&inputs).find(|(_, input)| *input == output) {
                bail!(BadInput(format!("{flag} would overwrite {what} in {}", path.display())));
            }
            if let Some(((other, _), _)) =
                self.outputs.iter().zip(&outputs).find(|((other, _), same)| other != flag && *same == output)
            {
                bail!(BadInput(format!("{flag} and {other} would both write {}", path.display())));
            }
        }
        Ok(())
    }
}

/// Nothing for a terminal, a pipe or the like, which writing does not destroy.
fn identity(path: &Path) -> Option<Identity> {
    match path.metadata() {
        Ok(metadata) if !metadata.is_file() => None,
        #[cfg(unix)]
        Ok(metadata) => {
            use std::os::unix::fs::MetadataExt;
            Some(Identity::Inode(metadata.dev(), metadata.ino()))
        }
        // The file, and some of the folders above it, may not be there yet.
        _ => {
            let path = std::path::absolute(path).ok()?;
            let resolve = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
            path.ancestors().find_map(resolve).map(Identity::Path)
        }
    }
}
