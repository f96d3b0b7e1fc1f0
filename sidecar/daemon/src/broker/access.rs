//! Who may call whom, and with which delivery.

use memlane_wire::control::{Delivery, Identity};
use memlane_wire::{Code, Fault};

use super::Broker;
use crate::names::Qualified;
use crate::policy::{Allow, DeliveryChoice};

impl Broker {
    /// The delivery that `caller` gets to `server` under today's policies, or why it gets none.
    pub(super) fn admit(
        &self,
        service: &Qualified,
        caller: &Identity,
        server: &Identity,
    ) -> Result<Delivery, Fault> {
        let at_home = caller.namespace == server.namespace;
        let serving = self.policy(server);
        if !at_home && !serving.allow.iter().any(|entry| allows(entry, caller)) {
            let Identity {
                namespace,
                service_account,
                ..
            } = caller;
            // The agent's name for an account that the API server could not give it in time.
            let message = if service_account == "_unknown" {
                format!(
                    "a caller in namespace {namespace} whose service account is not known may not \
                     call {service}; restart this process once the API server is reachable"
                )
            } else {
                format!(
                    "service account {service_account} in namespace {namespace} may not call {service}; \
                     its policy needs `allow: [{{namespace: {namespace}, serviceAccount: {service_account}}}]`"
                )
            };
            return Err(Fault::new(Code::PermissionDenied, message));
        }
        Ok(match (self.policy(caller).delivery, serving.delivery) {
            (DeliveryChoice::Isolated, _) | (_, DeliveryChoice::Isolated) => Delivery::Isolated,
            (DeliveryChoice::Shared, DeliveryChoice::Shared) => Delivery::Shared,
            _ if at_home => Delivery::Shared,
            _ => Delivery::Isolated,
        })
    }
}

fn allows(entry: &Allow, caller: &Identity) -> bool {
    entry.namespace.0 == caller.namespace
        && entry
            .service_account
            .as_ref()
            .is_none_or(|name| name.0 == caller.service_account)
}
