//! Adds the caller's trace context to a request, if the application uses OpenTelemetry.

use memlane::limits::METADATA_BYTES;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;

use crate::helpers::TRACE_CONTEXT;

/// Costs one look into `sys.modules` when OpenTelemetry has not been imported.
#[inline]
pub fn add_context(py: Python<'_>, metadata: &mut Vec<(String, String)>) -> PyResult<()> {
    static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let modules = MODULES.import(py, "sys", "modules")?;
    if modules.contains(intern!(py, "opentelemetry.context"))? {
        add(
            TRACE_CONTEXT.call(py, (PyDict::new(py),))?.extract()?,
            metadata,
        );
    }
    Ok(())
}

/// A context that the caller gave itself stands, and no context is worth failing the call for.
fn add(context: Vec<(String, String)>, metadata: &mut Vec<(String, String)>) {
    let is_given = |(key, _): &(String, _)| metadata.iter().any(|(given, _)| given == key);
    if context.iter().any(is_given) {
        return;
    }
    // Each string is preceded by two bytes of length.
    let size = |(key, value): &(String, String)| 4 + key.len() + value.len();
    let mut room = METADATA_BYTES.saturating_sub(metadata.iter().map(size).sum());
    for entry in context {
        if let Some(left) = room.checked_sub(size(&entry)) {
            room = left;
            metadata.push(entry);
        }
    }
}
