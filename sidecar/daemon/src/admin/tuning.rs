//! The route `/v1/tuning`.

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use serde::Deserialize;
use serde_json::Value;

use super::{Answer, Context, bad_request};
use crate::names::Qualified;
use crate::policy::{RefusedTuning, Tuned, Tuning, Tunings};

/// A [`Tuning`] whose entries are read apart, so that one bad one does not hold up the others.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Unchecked {
    workloads: Option<Vec<Value>>,
}

pub(super) async fn get_tuning(State(admin): Context) -> Json<Tuning> {
    Json(admin.node.with(|node| {
        let tunings = node.broker().policies().tunings.values();
        Tuning {
            workloads: tunings.map(|tuned| tuned.asked.clone()).collect(),
        }
    }))
}

pub(super) async fn put_tuning(
    State(admin): Context,
    body: Bytes,
) -> Answer<Json<Vec<RefusedTuning>>> {
    let Unchecked { workloads } = serde_json::from_slice(&body).map_err(bad_request)?;
    Ok(Json(admin.node.with(|node| {
        let before = &node.broker().policies().tunings;
        let (tunings, refused) = check(workloads.unwrap_or_default(), before);
        if tunings != *before {
            node.set_tunings(tunings);
        }
        refused
    })))
}

fn check(entries: Vec<Value>, before: &Tunings) -> (Tunings, Vec<RefusedTuning>) {
    let (mut tunings, mut refused) = (Tunings::new(), Vec::new());
    for entry in entries {
        let [namespace, workload] =
            ["namespace", "workload"].map(|key| entry[key].as_str().unwrap_or_default().to_owned());
        let outcome = Qualified::new(&namespace, &workload).and_then(|name| {
            let old = before.get(&name);
            tunings.extend(old.map(|old| (name.clone(), old.clone())));
            let asked =
                serde_path_to_error::deserialize(entry).map_err(|error| error.to_string())?;
            tunings.insert(name, Tuned::new(asked, old)?);
            Ok(())
        });
        refused.extend(outcome.err().map(|error| RefusedTuning {
            namespace,
            workload,
            error,
        }));
    }
    (tunings, refused)
}
