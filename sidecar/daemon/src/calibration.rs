//! Measures the node once, and keeps the result for as long as it describes the node.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use memlane_engine::{Calibration, Engine};

use crate::api::CalibrationSource;

const FILE: &str = "calibration.json";

/// `memlane` under `$XDG_STATE_HOME`, else under `~/.local/state`.
pub fn default_state_dir() -> Option<PathBuf> {
    let variable = |name| {
        std::env::var_os(name)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    let base =
        variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")))?;
    Some(base.join("memlane"))
}

/// The stored calibration if it still fits this node, else a new one.
pub fn load_or_measure(
    engine: &Engine,
    state_dir: Option<&Path>,
) -> (Calibration, CalibrationSource) {
    let stored = state_dir.and_then(|directory| fs::read(directory.join(FILE)).ok());
    match stored.and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
        Some(calibration) if engine.is_current(&calibration) => {
            (calibration, CalibrationSource::Stored)
        }
        _ => (measure(engine, state_dir), CalibrationSource::Measured),
    }
}

/// Takes up to two seconds. The result is good even if it cannot be stored.
pub fn measure(engine: &Engine, state_dir: Option<&Path>) -> Calibration {
    let calibration = engine.calibrate();
    if let Some(directory) = state_dir
        && let Err(error) = store(&calibration, directory)
    {
        tracing::warn!(
            "cannot store the calibration in {} ({error}), so each start repeats it; give a \
             writable --state-dir",
            directory.display()
        );
    }
    calibration
}

/// A reader sees the old file or the new one, whatever else is writing or crashing.
fn store(calibration: &Calibration, directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let mut draft = tempfile::NamedTempFile::new_in(directory)?;
    draft.write_all(&serde_json::to_vec_pretty(calibration)?)?;
    draft.as_file().sync_all()?;
    draft.persist(directory.join(FILE))?;
    File::open(directory)?.sync_all()
}

#[cfg(test)]
mod tests {
    use memlane_engine::Config;
    use serde_json::Value;

    use super::*;

    #[test]
    fn the_first_format_is_still_read() {
        let (engine, directory) = (Engine::new(Config::default()), tempfile::tempdir().unwrap());
        let mut first: Value =
            serde_json::from_str(include_str!("../tests/calibration.v1.json")).unwrap();
        first["fingerprint"] = engine.fingerprint().into();
        fs::write(directory.path().join(FILE), first.to_string()).unwrap();

        let (calibration, source) = load_or_measure(&engine, Some(directory.path()));
        assert_eq!(source, CalibrationSource::Stored);
        assert_eq!(serde_json::to_value(calibration).unwrap(), first);
    }
}
