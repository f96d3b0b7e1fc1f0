//! What the tuner asks for: values for the keys that a policy leaves on `auto`, and trials of others.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, SystemTime};

use memlane::Deadline;
use memlane::trial::{self, Schedule};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Policy;
use super::scalar::{Auto, Count, Fraction, SpinBudget};
use super::spec::{CacheInjection, EngineChoice, Mode, PollingStrategy};
use crate::names::{self, Qualified};
use crate::quantity::Quantity;

const SHARES: std::ops::RangeInclusive<f64> = 0.02..=0.5;
const SLICES_MS: std::ops::RangeInclusive<u64> = 10..=10_000;
const DEFAULT_SLICE_MS: u64 = 100;
const LONGEST_TRIAL: Duration = Duration::from_secs(3600);

/// The body of `PUT /v1/tuning`, which replaces the last one.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Tuning {
    /// The workloads that are tuned or on trial.
    pub workloads: Vec<WorkloadTuning>,
}

/// What the tuner asks for one workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkloadTuning {
    /// The workload's namespace.
    pub namespace: String,
    /// The workload.
    pub workload: String,
    /// Values for the keys that its policy leaves on `auto`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tuned: Option<Tunables>,
    /// Other values, to try on a share of its time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
}

/// The policy keys that the tuner may choose, in a policy's own syntax.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Tunables {
    /// How `map` sends.
    #[serde(skip_serializing_if = "Option::is_none")]
    mode: Option<Mode>,
    /// Calls left unanswered in pipelined mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Auto<()>", default)]
    pipeline_depth: Option<Auto<Count<1024>>>,
    /// What copies.
    #[serde(skip_serializing_if = "Option::is_none")]
    engine: Option<EngineChoice>,
    /// CPU threads that share one copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Auto<()>", default)]
    copy_threads: Option<Auto<Count<64>>>,
    /// Smaller copies stay on the calling thread.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Auto<()>", default)]
    offload_threshold: Option<Auto<Quantity>>,
    /// Whether a copy leaves its data in the cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_injection: Option<CacheInjection>,
    /// How to wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    polling: Option<TunablePolling>,
}

/// The keys under `polling` that the tuner may choose.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct TunablePolling {
    /// Whether to spin, block, or do one after the other.
    #[serde(skip_serializing_if = "Option::is_none")]
    strategy: Option<PollingStrategy>,
    /// How long a wait spins before it blocks.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Auto<()>", default)]
    spin_budget: Option<Auto<SpinBudget>>,
    /// The share of a copy's predicted time that is slept.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Auto<()>", default)]
    defer_fraction: Option<Auto<Fraction>>,
}

/// A candidate that takes turns with the current settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Trial {
    /// Labels its metrics. The same id goes on with the same counts.
    pub id: String,
    /// The keys that differ from the tuned ones. `auto` is the calibrated default.
    pub candidate: Tunables,
    /// The candidate has one slice in every round(1/share): 0.02 to 0.5.
    pub share: f64,
    /// The length of a slice in milliseconds: 10 to 10000, and 100 if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slice_ms: Option<u64>,
    /// When it ends by itself, in UTC, at most an hour ahead.
    #[schemars(extend("format" = "date-time"))]
    pub expires_at: String,
}

/// What `PUT /v1/tuning` answers a list of: a workload that keeps the tuning it had.
#[derive(Debug, Serialize, JsonSchema)]
pub struct RefusedTuning {
    /// The workload's namespace.
    pub namespace: String,
    /// The workload.
    pub workload: String,
    /// What is wrong with its entry.
    pub error: String,
}

/// A workload's checked tuning.
#[derive(Clone, Debug, PartialEq)]
pub struct Tuned {
    pub asked: WorkloadTuning,
    /// The trial's timing; each pod's policy decides its candidate.
    timing: Option<trial::Trial>,
    /// The bank of the latest trial, which may have ended.
    bank: bool,
}

pub type Tunings = BTreeMap<Qualified, Tuned>;

impl Tuned {
    /// Checks `asked`, which follows `before`.
    pub fn new(asked: WorkloadTuning, before: Option<&Self>) -> Result<Self, String> {
        if let Some(before) = before.filter(|before| before.asked == asked) {
            return Ok(before.clone());
        }
        let id = |tuning: &WorkloadTuning| tuning.trial.as_ref().map(|trial| trial.id.clone());
        let is_new = asked.trial.is_some() && id(&asked) != before.and_then(|old| id(&old.asked));
        let bank = before.is_some_and(|before| before.bank) ^ is_new;
        let timing = asked.trial.as_ref().map(|trial| trial.timing(&asked, bank));
        Ok(Self {
            timing: timing.transpose()?,
            asked,
            bank,
        })
    }

    /// The trial's id and bank.
    pub fn trial(&self) -> Option<(&str, bool)> {
        let trial = self.asked.trial.as_ref()?;
        Some((&trial.id, self.bank))
    }

    /// `policy` with the tuned values in place of `auto`.
    pub fn apply(&self, policy: &Policy) -> Policy {
        policy.filled(&[self.asked.tuned.as_ref()])
    }

    pub fn schedule(&self, policy: &Policy) -> Schedule {
        let trial = self.timing.zip(self.asked.trial.as_ref());
        Schedule {
            settings: self.apply(policy).settings(),
            trial: trial.map(|(timing, trial)| trial::Trial {
                candidate: policy
                    .filled(&[Some(&trial.candidate), self.asked.tuned.as_ref()])
                    .settings(),
                ..timing
            }),
        }
    }
}

impl Trial {
    fn timing(&self, of: &WorkloadTuning, bank: bool) -> Result<trial::Trial, String> {
        names::check(&self.id).map_err(|why| format!("trial.id: {why}"))?;
        if !SHARES.contains(&self.share) {
            return Err(format!("trial.share is {}; use 0.02 to 0.5", self.share));
        }
        let slice_ms = self.slice_ms.unwrap_or(DEFAULT_SLICE_MS);
        if !SLICES_MS.contains(&slice_ms) {
            return Err(format!("trial.sliceMs is {slice_ms}; use 10 to 10000"));
        }
        let expiry = humantime::parse_rfc3339(&self.expires_at).map_err(|_| {
            format!(
                "trial.expiresAt is {:?}; give a time in UTC, such as 2030-01-31T12:00:00Z",
                self.expires_at
            )
        })?;
        let left = expiry.duration_since(SystemTime::now()).unwrap_or_default();
        if left > LONGEST_TRIAL {
            return Err("trial.expiresAt is over an hour ahead; give an earlier time".to_owned());
        }
        let until = Deadline::after(left).monotonic().unwrap_or_default();
        let mut seed = DefaultHasher::new();
        (&of.namespace, &of.workload, &self.id).hash(&mut seed);
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "it is from 2 to 50"
        )]
        let slices = self.share.recip().round() as u64;
        Ok(trial::Trial {
            candidate: Default::default(),
            bank,
            seed: seed.finish(),
            slices,
            slice_ns: slice_ms * 1_000_000,
            until_ns: u64::try_from(until.as_nanos()).unwrap_or(0),
        })
    }
}

impl Policy {
    /// Gives each key that is `auto` the value of the first of `layers` that has that key.
    fn filled(&self, layers: &[Option<&Tunables>]) -> Self {
        let mut policy = self.clone();
        macro_rules! fill {
            ($($key:ident).+, $read:expr) => {
                if policy.$($key).+ == Default::default() {
                    let value = layers.iter().flatten().copied().find_map($read);
                    policy.$($key).+ = value.unwrap_or_default();
                }
            };
        }
        fill!(mode, |layer| layer.mode);
        fill!(pipeline_depth, |layer| layer.pipeline_depth);
        fill!(engine, |layer| layer.engine);
        fill!(copy_threads, |layer| layer.copy_threads);
        fill!(offload_threshold, |layer| layer.offload_threshold);
        fill!(cache_injection, |layer| layer.cache_injection);
        fill!(polling.strategy, |layer| layer.polling.as_ref()?.strategy);
        fill!(polling.spin_budget, |layer| {
            layer.polling.as_ref()?.spin_budget
        });
        fill!(polling.defer_fraction, |layer| {
            layer.polling.as_ref()?.defer_fraction
        });
        policy
    }
}

#[cfg(test)]
mod tests {
    use memlane_engine::Strategy;
    use serde_json::{Value, json};

    use super::*;

    fn trial(id: &str, candidate: &Value) -> Value {
        let soon = humantime::format_rfc3339(SystemTime::now() + Duration::from_secs(60));
        json!({"id": id, "candidate": candidate, "share": 0.25, "expiresAt": soon.to_string()})
    }

    fn tuned(tuned: &Value, trial: &Value, before: Option<&Tuned>) -> Result<Tuned, String> {
        let entry = json!({"namespace": "a", "workload": "b", "tuned": tuned, "trial": trial});
        Tuned::new(serde_json::from_value(entry).unwrap(), before)
    }

    #[test]
    fn a_persons_key_beats_the_candidate_and_that_beats_the_tuned_value() {
        let policy =
            crate::policy::parse(b"{copyThreads: 1, polling: {strategy: hybrid}}").unwrap();
        let base = json!({"copyThreads": 2, "pipelineDepth": 8, "offloadThreshold": "1Mi",
            "polling": {"strategy": "block", "deferFraction": 0.5}});
        let candidate = json!({"copyThreads": 3, "pipelineDepth": "auto", "cacheInjection": "never",
            "polling": {"strategy": "spin"}});
        let tuned = tuned(&base, &trial("t", &candidate), None).unwrap();
        let Schedule { settings, trial } = tuned.schedule(&policy);
        let trial = trial.unwrap();

        for settings in [settings, trial.candidate] {
            assert_eq!(settings.copy_threads, Some(1));
            assert_eq!(settings.polling.strategy, Strategy::Hybrid);
            assert_eq!(settings.polling.defer_fraction, Some(0.5));
            assert_eq!(settings.offload_threshold, Some(1 << 20));
        }
        let varied =
            [settings, trial.candidate].map(|one| (one.pipeline_depth, one.cache_injection));
        assert_eq!(varied, [(Some(8), None), (None, Some(false))]);
        assert_eq!((trial.slices, trial.slice_ns), (4, 100_000_000));
    }

    #[test]
    fn each_new_trial_counts_in_the_other_bank() {
        let mut last = None;
        let banks = [Some("a"), Some("a"), Some("b"), None, Some("c")].map(|id| {
            let trial = id.map_or(Value::Null, |id| trial(id, &json!({})));
            let tuned = last.insert(tuned(&json!({}), &trial, last.clone().as_ref()).unwrap());
            tuned.trial().map(|(_, bank)| bank)
        });
        let [yes, no] = [Some(true), Some(false)];
        assert_eq!(banks, [yes, yes, no, None, yes]);
    }

    #[test]
    fn a_bad_trial_is_refused_by_the_name_of_its_key() {
        for (key, value) in [
            ("id", json!("a b")),
            ("share", json!(0.9)),
            ("sliceMs", json!(1)),
            ("expiresAt", json!("soon")),
            ("expiresAt", json!("2999-01-01T00:00:00Z")),
        ] {
            let mut trial = trial("t", &json!({}));
            trial[key] = value;
            let error = tuned(&json!({}), &trial, None).unwrap_err();
            assert!(error.starts_with(&format!("trial.{key}")), "{error}");
        }
    }
}
