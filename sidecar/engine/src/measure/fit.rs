//! The straight line through a path's measurements.

use crate::{EngineKind, Path, PathFit, Sample};

/// Fits time = fixed + per byte × size, with neither cost negative. It minimises the relative
/// error, since otherwise the largest size would decide alone.
pub(super) fn fit(engine: EngineKind, path: Path, samples: Vec<Sample>) -> Option<PathFit> {
    if samples.len() < 3 {
        return None;
    }
    // Dividing the model by the measured time gives: fixed × u + per byte × v = 1.
    let sum = |term: &dyn Fn(f64, f64) -> f64| -> f64 {
        samples
            .iter()
            .map(|sample| term(1.0 / sample.ns, sample.bytes as f64 / sample.ns))
            .sum()
    };
    let (u, v) = (sum(&|u, _| u), sum(&|_, v| v));
    let (uu, uv, vv) = (sum(&|u, _| u * u), sum(&|u, v| u * v), sum(&|_, v| v * v));
    let determinant = uu * vv - uv * uv;
    let (fixed_ns, ns_per_byte) = match (
        (u * vv - v * uv) / determinant,
        (v * uu - u * uv) / determinant,
    ) {
        (fixed, per_byte) if fixed >= 0.0 && per_byte >= 0.0 => (fixed, per_byte),
        (_, per_byte) if per_byte < 0.0 => (u / uu, 0.0),
        _ => (0.0, v / vv),
    };
    let squares = sum(&|u, v| (fixed_ns * u + ns_per_byte * v - 1.0).powi(2));
    let fit_error = (squares / samples.len() as f64).sqrt();
    Some(PathFit {
        engine,
        path,
        fixed_ns,
        ns_per_byte,
        fit_error,
        threshold_bytes: 0,
        samples,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::{KIB, MIB, sizes};

    fn fit_of(time: impl Fn(f64) -> f64) -> PathFit {
        let samples = sizes(4 * KIB, 64 * MIB, 4).map(|bytes| Sample {
            bytes,
            ns: time(bytes as f64),
        });
        fit(EngineKind::Cpu, Path::Cached, samples.collect()).unwrap()
    }

    #[test]
    fn a_straight_line_is_recovered_with_no_error() {
        let fit = fit_of(|bytes| 1500.0 + 0.04 * bytes);
        assert!((fit.fixed_ns - 1500.0).abs() < 1e-3 && (fit.ns_per_byte - 0.04).abs() < 1e-9);
        assert!(fit.fit_error < 1e-6);
    }

    #[test]
    fn a_curve_gives_no_negative_cost_and_shows_in_the_error() {
        for fit in [
            fit_of(|bytes| bytes.powf(1.2)),
            fit_of(|bytes| 1e6 / bytes.ln()),
        ] {
            assert!(
                fit.fixed_ns >= 0.0 && fit.ns_per_byte >= 0.0 && fit.fit_error > 0.1,
                "{fit:?}"
            );
        }
    }
}
