//! Headers of the requests to a name server.

use crate::fields::{Field, headers};
use crate::{FieldError, FieldWriter};

headers! {
    RouteQuery<'a> {
        topic: &'a str = "topic",
        standard_json_only: Option<bool> = "acceptStandardJsonOnly",
    }

    RegisterBroker<'a> {
        cluster: &'a str = "clusterName",
        name: &'a str = "brokerName",
        id: u64 = "brokerId",
        address: &'a str = "brokerAddr",
        /// Where slaves connect. It may be empty, but Apache insists on the field.
        replication_address: &'a str = "haServerAddr",
        heartbeat_timeout_ms: Option<u64> = "heartbeatTimeoutMillis",
        /// Apache takes topics from a slave without a master only if this is present.
        acting_master: Option<bool> = "enableActingMaster",
        compressed: Option<bool> = "compressed",
        /// 0 stands for none.
        body_crc: Option<u32> = "bodyCrc32",
        /// Our own. Without it, the topics are added to those that the broker registered before.
        step: Option<RegistrationStep> = "registrationStep",
    }

    RegisterBrokerReply<'a> {
        master_address: Option<&'a str> = "masterAddr",
        master_replication_address: Option<&'a str> = "haServerAddr",
        /// Our own: the server followed [`RegisterBroker::step`], and removed the withdrawn topics.
        step_followed: Option<bool> = "registrationStepFollowed",
    }

    /// A broker names itself, to unregister, to show that it is alive or to compare data versions.
    Broker<'a> {
        cluster: &'a str = "clusterName",
        name: &'a str = "brokerName",
        id: Option<u64> = "brokerId",
        address: &'a str = "brokerAddr",
    }

    DataVersionReply {
        changed: bool = "changed",
    }

    /// The requests about a master together with its slaves.
    BrokerName<'a> {
        cluster: Option<&'a str> = "clusterName",
        name: &'a str = "brokerName",
    }

    WipeWritePermissionReply {
        topic_count: u64 = "wipeTopicCount",
    }

    AddWritePermissionReply {
        topic_count: u64 = "addTopicCount",
    }

    Cluster<'a> {
        cluster: &'a str = "cluster",
    }

    DeleteRoute<'a> {
        topic: &'a str = "topic",
        /// Every cluster if absent.
        cluster: Option<&'a str> = "clusterName",
    }

    KvNamespace<'a> {
        namespace: &'a str = "namespace",
    }

    KvKey<'a> {
        namespace: &'a str = "namespace",
        key: &'a str = "key",
    }

    KvEntry<'a> {
        namespace: &'a str = "namespace",
        key: &'a str = "key",
        value: &'a str = "value",
    }

    KvReply<'a> {
        value: &'a str = "value",
    }
}

/// What a registration's topics mean. Apache's protocol cannot tell a full list from a change, so its name
/// server never learns that a topic has gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RegistrationStep {
    /// Starts a list of all the broker's topics.
    Begin,
    Continue,
    /// Ends the list, which now replaces what the server knew.
    End,
    /// Adds, alters or withdraws some topics.
    Change,
}

impl RegistrationStep {
    fn name(self) -> &'static str {
        match self {
            Self::Begin => "begin",
            Self::Continue => "continue",
            Self::End => "end",
            Self::Change => "change",
        }
    }
}

impl Field<'_> for RegistrationStep {
    fn read(name: &'static str, text: Option<&[u8]>) -> Result<Self, FieldError> {
        let text = <&str>::read(name, text)?;
        let steps = [Self::Begin, Self::Continue, Self::End, Self::Change];
        steps.into_iter().find(|step| step.name() == text).ok_or_else(|| FieldError::Invalid {
            name,
            value: text.to_owned(),
            expected: "begin, continue, end or change",
        })
    }

    fn write(&self, name: &'static str, writer: &mut FieldWriter<'_>) {
        self.name().write(name, writer);
    }
}
