//! Output files: checked before the work that fills them, and written whole or not at all.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// A path that could be written when it was checked.
#[derive(Debug)]
pub struct OutputFile {
    path: PathBuf,
}

impl OutputFile {
    /// Fails if `path` cannot be written. Leaves the file, or its absence, as it is.
    pub fn check(path: &Path) -> Result<Self> {
        // Replacing a symbolic link would cut it off from the file that the user meant.
        let resolved = fs::canonicalize(path).or_else(|_| std::path::absolute(path));
        let file = Self { path: resolved.unwrap_or_else(|_| path.into()) };
        file.probe().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(file)
    }

    /// Checks the paths that were given, and refuses one that would replace an input or another output.
    pub fn check_all<'a, const N: usize>(
        paths: [&Option<PathBuf>; N],
        inputs: impl Iterator<Item = &'a Path>,
    ) -> Result<[Option<Self>; N]> {
        let mut taken: Vec<_> = inputs.filter_map(|input| fs::canonicalize(input).ok()).collect();
        let mut files = [const { None }; N];
        for (slot, path) in files.iter_mut().zip(paths) {
            let Some(path) = path else { continue };
            let file = slot.insert(Self::check(path)?);
            let free = file.is_stream() || !taken.contains(&file.path);
            ensure!(free, "cannot write {}: this command already reads or writes that file", path.display());
            taken.push(file.path.clone());
        }
        Ok(files)
    }

    /// Replaces the file in one step.
    pub fn write(&self, contents: impl AsRef<[u8]>) -> Result<()> {
        self.replace(contents.as_ref()).with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn probe(&self) -> io::Result<()> {
        if self.is_stream() {
            return Ok(());
        }
        if self.path.as_os_str().to_string_lossy().ends_with(std::path::is_separator) {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        match OpenOptions::new().append(true).open(&self.path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => self.draft().map(drop),
        }
    }

    fn replace(&self, contents: &[u8]) -> io::Result<()> {
        if self.is_stream() {
            return fs::write(&self.path, contents);
        }
        let mut draft = self.draft()?;
        draft.write_all(contents)?;
        if let Ok(old) = fs::metadata(&self.path) {
            draft.as_file().set_permissions(old.permissions())?;
        }
        draft.as_file().sync_all()?;
        draft.persist(&self.path)?;
        Ok(())
    }

    /// A pipe or a device is written to, never replaced.
    fn is_stream(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|found| !found.is_file() && !found.is_dir())
    }

    /// A temporary file beside the path, with the permissions that any new file would get.
    fn draft(&self) -> io::Result<NamedTempFile> {
        let folder = self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        tempfile::Builder::new().prefix(".leveret-").make_in(folder, |path| fs::File::create_new(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checking_leaves_no_trace_and_writing_leaves_one_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("report.html");
        let entries = || fs::read_dir(folder.path()).unwrap().count();

        let file = OutputFile::check(&path).unwrap();
        assert_eq!(entries(), 0);
        file.write("old").unwrap();
        let file = OutputFile::check(&path).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        file.write("new").unwrap();
        assert_eq!((entries(), fs::read_to_string(&path).unwrap()), (1, "new".into()));
    }

    #[test]
    fn a_folder_or_a_missing_folder_is_refused_by_name() {
        let folder = tempfile::tempdir().unwrap();
        for path in [folder.path().into(), folder.path().join("absent/report.html"), folder.path().join("absent/")] {
            let error = OutputFile::check(&path).unwrap_err();
            assert_eq!(error.to_string(), format!("cannot write {}", path.display()));
        }
    }
}
