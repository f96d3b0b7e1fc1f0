//! The routes under `/v1/policies`.

use std::collections::BTreeMap;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;

use super::{Answer, Context, Refusal, bad_request};
use crate::api::{PodPolicy, PolicyList, RefusedPolicy, WorkloadPolicy};
use crate::names::Qualified;
use crate::policy::{self, Policy};

pub(super) async fn list_policies(State(admin): Context) -> Json<PolicyList> {
    Json(admin.node.with(|node| {
        let policies = node.broker().policies();
        let workloads = policies
            .workloads
            .iter()
            .map(|(workload, policy)| WorkloadPolicy {
                namespace: workload.namespace.clone(),
                workload: workload.name.clone(),
                policy: policy.clone(),
            });
        let pods = policies.pods.iter().map(|(pod, policy)| PodPolicy {
            namespace: pod.namespace.clone(),
            pod: pod.name.clone(),
            policy: serde_json::json!(policy),
        });
        PolicyList {
            pods: pods.collect(),
            default: policies.default.clone(),
            workloads: workloads.collect(),
        }
    }))
}

pub(super) async fn get_default(State(admin): Context) -> Json<Policy> {
    Json(
        admin
            .node
            .with(|node| node.broker().policies().default.clone()),
    )
}

pub(super) async fn put_default(State(admin): Context, body: Bytes) -> Answer<Json<Policy>> {
    let policy = read_policy(&body)?;
    admin
        .node
        .with(|node| node.edit_policies(|policies| policies.default = policy.clone()));
    tracing::info!("the default policy was set");
    Ok(Json(policy))
}

pub(super) async fn reset_default(State(admin): Context) -> StatusCode {
    admin
        .node
        .with(|node| node.edit_policies(|policies| policies.default = admin.first_policy.clone()));
    tracing::info!("the default policy was reset");
    StatusCode::NO_CONTENT
}

/// Reads a policy as a `PUT` would, and stores nothing.
pub(super) async fn check_policy(body: Bytes) -> Answer<Json<Policy>> {
    read_policy(&body).map(Json)
}

type WorkloadPath = Path<(String, String)>;

fn workload_at(Path((namespace, name)): WorkloadPath) -> Answer<Qualified> {
    Qualified::new(&namespace, &name).map_err(bad_request)
}

/// An empty body is more likely a forgotten file than a wish for the defaults.
fn read_policy(body: &[u8]) -> Answer<Policy> {
    if body.is_empty() {
        return Err(bad_request(
            "the body is empty; send a policy, or {} for the defaults",
        ));
    }
    policy::parse(body).map_err(bad_request)
}

pub(super) async fn get_policy(State(admin): Context, path: WorkloadPath) -> Answer<Json<Policy>> {
    let workload = workload_at(path)?;
    let policy = admin
        .node
        .with(|node| node.broker().policies().workloads.get(&workload).cloned());
    let missing = || format!("{workload} has no policy of its own; see /v1/policies/default");
    policy
        .map(Json)
        .ok_or_else(|| Refusal(StatusCode::NOT_FOUND, missing()))
}

pub(super) async fn put_policy(
    State(admin): Context,
    path: WorkloadPath,
    body: Bytes,
) -> Answer<Json<Policy>> {
    let (workload, policy) = (workload_at(path)?, read_policy(&body)?);
    tracing::info!("the policy of {workload} was set");
    admin.node.with(|node| {
        node.edit_policies(|policies| policies.workloads.insert(workload, policy.clone()))
    });
    Ok(Json(policy))
}

pub(super) async fn delete_policy(State(admin): Context, path: WorkloadPath) -> Answer<StatusCode> {
    let workload = workload_at(path)?;
    admin
        .node
        .with(|node| node.edit_policies(|policies| policies.workloads.remove(&workload)));
    tracing::info!("the policy of {workload} was removed");
    Ok(StatusCode::NO_CONTENT)
}

/// Replaces every pod's policy in one step, so that no channel is checked against half a change.
pub(super) async fn put_pods(
    State(admin): Context,
    body: Bytes,
) -> Answer<Json<Vec<RefusedPolicy>>> {
    let entries: Vec<PodPolicy> = serde_json::from_slice(&body).map_err(bad_request)?;
    let (mut accepted, mut refused) = (BTreeMap::new(), Vec::new());
    for PodPolicy {
        namespace,
        pod,
        policy,
    } in entries
    {
        let name = Qualified::new(&namespace, &pod).map_err(bad_request)?;
        let parsed = policy::parse(policy.to_string().as_bytes());
        let parsed = parsed.map_err(|error| {
            refused.push(RefusedPolicy {
                namespace,
                pod,
                error,
            })
        });
        accepted.insert(name, parsed.ok());
    }
    admin.node.with(|node| {
        node.edit_policies(|policies| {
            let mut old = std::mem::take(&mut policies.pods);
            for (pod, policy) in accepted {
                if let Some(policy) = policy.or_else(|| old.remove(&pod)) {
                    policies.pods.insert(pod, policy);
                }
            }
        })
    });
    Ok(Json(refused))
}
