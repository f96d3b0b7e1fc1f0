//! The check's report as plain text, fit to paste into a bug. It names no host and no user.

use std::fmt::{self, Display, Formatter};

use super::{Check, CheckReport};
use crate::EngineKind;
use crate::dsa::{Limits, Problem, QueueState, QueueStatus};

/// The word for an enum's variant, which is also its name in JSON.
fn word(variant: impl fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

impl Display for CheckReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let caveat = if self.engine == EngineKind::DsaModel {
            " (software; no hardware was tested)"
        } else {
            ""
        };
        let instructions: Vec<_> = self.instructions.iter().map(word).collect();
        let instructions = if instructions.is_empty() {
            "none".into()
        } else {
            instructions.join(", ")
        };
        writeln!(f, "memlane {} check dsa", self.release)?;
        writeln!(f, "  engine        {}{caveat}", self.engine)?;
        writeln!(f, "  kernel        {}", self.kernel)?;
        writeln!(f, "  processor     {}", self.processor)?;
        writeln!(
            f,
            "  instructions  {instructions} for submitting; {} for waiting",
            word(self.wait_instruction)
        )?;
        writeln!(f, "  seed          {}", self.seed)?;

        if !self.dsa.queues.is_empty() {
            writeln!(f, "\nQueues")?;
        }
        // A device usually has several unused queues, with one reason between them.
        let alike = |a: &QueueStatus, b: &QueueStatus| {
            a.problem.is_some() && a.problem == b.problem && a.device == b.device
        };
        for queues in self.dsa.queues.chunk_by(alike) {
            write_queues(f, queues)?;
        }
        for checks in self
            .checks
            .chunk_by(|a, b| (&a.queue, a.portal) == (&b.queue, b.portal))
        {
            write_checks(f, checks)?;
        }

        let failed = self
            .checks
            .iter()
            .filter(|check| check.failure.is_some())
            .count();
        let (total, engine) = (self.checks.len(), self.engine);
        match &self.dsa.problem {
            Some(problem) => writeln!(
                f,
                "\nFAILED: {}\n  remedy: {}",
                problem.reason, problem.remedy
            ),
            None if failed > 0 => writeln!(f, "\nFAILED: {failed} of {total} checks on {engine}"),
            None if self.passed => writeln!(f, "\nPASSED: {total} checks on {engine}"),
            None => writeln!(
                f,
                "\nFAILED: {total} checks passed on {engine}, but a queue above does not work"
            ),
        }
    }
}

fn write_queues(f: &mut Formatter<'_>, queues: &[QueueStatus]) -> fmt::Result {
    let names: Vec<_> = queues.iter().map(|queue| &*queue.name).collect();
    let queue = &queues[0];
    let node = queue
        .numa_node
        .map_or("an unknown node".into(), |node| format!("node {node}"));
    writeln!(
        f,
        "  {}: {}, on {}, {node}",
        names.join(" "),
        word(queue.state),
        queue.device
    )?;
    if let Some(Problem { reason, remedy, .. }) = &queue.problem {
        writeln!(f, "    reason: {reason}\n    remedy: {remedy}")?;
    }
    if let Some(limits) = queue.limits.filter(|_| queue.state != QueueState::Skipped) {
        let Limits {
            mode,
            depth,
            max_transfer,
            max_batch,
            cache_control,
            operations,
            version,
        } = limits;
        writeln!(
            f,
            "    {}, depth {depth}, transfers to {max_transfer} bytes, batches to {max_batch}",
            word(mode)
        )?;
        let cache = if cache_control { "with" } else { "without" };
        writeln!(
            f,
            "    version {version:#x}, operations {operations:#x}, {cache} cache control"
        )?;
    }
    if let Some(path) = queue.path {
        let batches = if queue.batches { "with" } else { "without" };
        writeln!(
            f,
            "    submits by {}, {batches} batch descriptors",
            word(path)
        )?;
    }
    if let Some(why) = &queue.portal_refused {
        writeln!(f, "    portal not mapped: {why}")?;
    }
    Ok(())
}

fn write_checks(f: &mut Formatter<'_>, checks: &[Check]) -> fmt::Result {
    let subject = checks[0]
        .queue
        .as_deref()
        .unwrap_or("Conformance suite, on all queues");
    writeln!(
        f,
        "\n{subject}, {}",
        if checks[0].portal {
            "through the portal"
        } else {
            "by write()"
        }
    )?;
    checks.iter().try_for_each(|check| match &check.failure {
        None => writeln!(f, "  ok    {}", check.name),
        Some(failure) => writeln!(f, "  FAIL  {}\n        {failure}", check.name),
    })
}
