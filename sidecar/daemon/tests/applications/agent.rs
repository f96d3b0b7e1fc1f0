//! An agent that identifies the processes that a test has told it about.

use std::collections::HashMap;
use std::io::BufRead;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::app::App;
use crate::support::Sidecar;

#[derive(Default)]
pub struct Agent {
    pods: Arc<Mutex<HashMap<u64, Value>>>,
}

impl Agent {
    /// Answers the sidecar until it ends.
    pub fn watch(&self, sidecar: &Sidecar) {
        let (admin, pods) = (sidecar.admin.clone(), Arc::clone(&self.pods));
        let (_, questions) = admin.open("GET", "/v1/identities", "");
        questions.get_ref().set_read_timeout(None).unwrap();
        std::thread::spawn(move || {
            for line in questions.lines().map_while(Result::ok) {
                let question: Value = serde_json::from_str(&line).unwrap();
                let answer = match pods.lock().unwrap().get(&question["pid"].as_u64().unwrap()) {
                    Some(pod) => json!({"identity": pod}),
                    None => json!({"refusal": "this process is in no pod"}),
                };
                let path = format!("/v1/identities/{}", question["id"].as_str().unwrap());
                admin.request("PUT", &path, &answer.to_string());
            }
        });
    }

    /// A process of the pod `namespace/name`, which is also its workload and service account. It
    /// may serve its own name, and claims to be another workload.
    pub fn start(&self, sidecar: &Sidecar, pod: &str) -> App {
        let (namespace, name) = pod.split_once('/').unwrap();
        let app = App::start(sidecar, "pretender");
        let identity = json!({
            "namespace": namespace, "pod": name, "podUid": format!("{namespace}.{name}"),
            "workload": name, "serviceAccount": name, "serves": [name],
        });
        self.pods.lock().unwrap().insert(app.pid().into(), identity);
        app
    }
}
