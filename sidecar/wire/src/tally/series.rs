//! What a row counts, and how that is written in the page.

use std::collections::BTreeMap;

use super::layout::{calls, levels, trial, usage, work};

/// The kind of a row, which decides its words. The numbers are part of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    /// Calls, their bytes and their times.
    Calls = 1,
    /// Calls that failed.
    Errors,
    /// Copies that missed their engine.
    Fallbacks,
    /// Calls whose mode the policy picked.
    Mapped,
    /// Anything that is not a call.
    Work,
    /// The process's CPU time.
    Usage,
    /// The calls of one arm of a trial.
    Trial,
    /// The CPU time of one arm of a trial.
    TrialUsage,
    /// What is under way now.
    Levels,
}

impl Family {
    const ALL: [Self; 9] = [
        Self::Calls,
        Self::Errors,
        Self::Fallbacks,
        Self::Mapped,
        Self::Work,
        Self::Usage,
        Self::Trial,
        Self::TrialUsage,
        Self::Levels,
    ];

    /// How many words a row has.
    pub fn words(self) -> usize {
        match self {
            Self::Calls => calls::WORDS,
            Self::Errors | Self::Fallbacks | Self::Mapped => 1,
            Self::Work => work::WORDS,
            Self::Usage | Self::TrialUsage => usage::WORDS,
            Self::Trial => trial::WORDS,
            Self::Levels => levels::WORDS,
        }
    }
}

/// Something that tells rows apart. The numbers are part of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Label {
    /// `client` or `server`.
    Role = 1,
    /// As `namespace/name`.
    Service,
    /// The operation that was asked for.
    Operation,
    /// The other side's namespace.
    PeerNamespace,
    /// The other side's workload.
    PeerWorkload,
    /// The delivery.
    Path,
    /// One of [`SIZE_CLASSES`](super::SIZE_CLASSES).
    SizeClass,
    /// `inline`, `in-place`, or the engine that copied.
    Engine,
    /// `sync`, `async` or `pipelined`.
    Mode,
    /// The kind of error.
    Error,
    /// The reason for a fallback.
    Fallback,
    /// The kind of work.
    Kind,
    /// How the work ended.
    Outcome,
    /// The number that the sidecar gave an arm of a trial.
    Arm,
    /// The trial's name, which only the sidecar knows.
    Trial,
    /// Present on a row that stands for all those that found no room.
    Overflow,
}

impl Label {
    const ALL: [Self; 16] = [
        Self::Role,
        Self::Service,
        Self::Operation,
        Self::PeerNamespace,
        Self::PeerWorkload,
        Self::Path,
        Self::SizeClass,
        Self::Engine,
        Self::Mode,
        Self::Error,
        Self::Fallback,
        Self::Kind,
        Self::Outcome,
        Self::Arm,
        Self::Trial,
        Self::Overflow,
    ];
}

/// The identity of a row.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Series {
    /// Its kind.
    pub family: Family,
    labels: BTreeMap<Label, String>,
}

impl Series {
    /// The longest encoding of a series.
    pub(super) const LONGEST: usize = 1 + Label::ALL.len() * (2 + u8::MAX as usize);

    /// A series with no labels.
    pub fn new(family: Family) -> Self {
        let labels = BTreeMap::new();
        Self { family, labels }
    }

    /// Sets a label, cut to 255 bytes and without control characters. An empty text removes it.
    #[must_use]
    pub fn with(mut self, label: Label, text: &str) -> Self {
        let mut room = usize::from(u8::MAX);
        let kept: String = text
            .chars()
            .map(|c| if c.is_control() { '_' } else { c })
            .take_while(|c| room.checked_sub(c.len_utf8()).map(|n| room = n).is_some())
            .collect();
        if kept.is_empty() {
            self.labels.remove(&label);
        } else {
            self.labels.insert(label, kept);
        }
        self
    }

    /// A series of `family` with only these of this one's labels.
    #[must_use]
    pub fn narrowed(&self, family: Family, kept: &[Label]) -> Self {
        let mut labels = self.labels.clone();
        labels.retain(|label, _| kept.contains(label));
        Self { family, labels }
    }

    /// The series that takes this one's counts when there is no room for it.
    #[must_use]
    pub fn overflow(&self) -> Self {
        let role = self
            .get(Label::Role)
            .filter(|role| ["client", "server"].contains(role));
        Self::new(self.family)
            .with(Label::Role, role.unwrap_or_default())
            .with(Label::Overflow, "true")
    }

    /// Whether there can be only a few of its kind, so that it never has to overflow.
    pub fn is_bounded(&self) -> bool {
        use Family::{Trial, TrialUsage, Usage};
        self.get(Label::Overflow).is_some() || matches!(self.family, Usage | Trial | TrialUsage)
    }

    /// The text of one label.
    pub fn get(&self, label: Label) -> Option<&str> {
        self.labels.get(&label).map(String::as_str)
    }

    /// Every label that it has, in a fixed order.
    pub fn labels(&self) -> impl Iterator<Item = (Label, &str)> {
        self.labels.iter().map(|(label, text)| (*label, &**text))
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![self.family as u8];
        for (label, text) in self.labels() {
            bytes.extend([label as u8, text.len().to_le_bytes()[0]]);
            bytes.extend(text.as_bytes());
        }
        bytes
    }

    /// `None` if it is cut short, or its family is a later release's. Such labels are left out.
    pub(super) fn decode(mut bytes: &[u8]) -> Option<Self> {
        let code = *bytes.split_off_first()?;
        let family = Family::ALL.into_iter().find(|one| *one as u8 == code)?;
        let mut series = Self::new(family);
        while let Some(&code) = bytes.split_off_first() {
            let len = usize::from(*bytes.split_off_first()?);
            let text = String::from_utf8_lossy(bytes.split_off(..len)?);
            if let Some(label) = Label::ALL.into_iter().find(|one| *one as u8 == code) {
                series = series.with(label, &text);
            }
        }
        Some(series)
    }
}
