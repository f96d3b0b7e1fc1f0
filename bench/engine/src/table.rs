//! Aligned text tables.

use std::fmt;

pub struct Table {
    lines: Vec<Vec<String>>,
    /// This many leading columns are text. The rest are figures, and align right.
    labels: usize,
    notes: Vec<String>,
}

impl Table {
    pub fn new<const N: usize>(
        header: [&str; N],
        labels: usize,
        rows: impl Iterator<Item = [String; N]>,
    ) -> Self {
        let lines = std::iter::once(header.map(str::to_owned))
            .chain(rows)
            .map(Vec::from)
            .collect();
        Self {
            lines,
            labels,
            notes: Vec::new(),
        }
    }

    /// Adds a line below the table, once.
    pub fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lines.len() == 1
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| {
            self.lines
                .iter()
                .map(|line| line[column].chars().count())
                .max()
        };
        let widths: Vec<usize> = (0..self.lines[0].len()).filter_map(width).collect();
        let lines = self.lines.iter().map(|line| {
            let cells = line
                .iter()
                .zip(&widths)
                .enumerate()
                .map(|(column, (cell, &width))| {
                    if column < self.labels {
                        format!("{cell:<width$}")
                    } else {
                        format!("{cell:>width$}")
                    }
                });
            cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
        });
        f.write_str(
            &lines
                .chain(self.notes.iter().cloned())
                .collect::<Vec<_>>()
                .join("\n"),
        )
    }
}

/// A time, in the unit that suits it.
pub fn time(ns: f64) -> String {
    match ns {
        ..1e3 => format!("{ns:.1} ns"),
        ..1e6 => format!("{:.1} µs", ns / 1e3),
        _ => format!("{:.2} ms", ns / 1e6),
    }
}
