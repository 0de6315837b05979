//! Bodies with which a name server answers clients. Read and write them through [`super::fastjson`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The broker id that marks a master.
pub const MASTER_ID: u64 = 0;

/// The bits of a topic's permission.
pub mod permission {
    /// Sends may create topics with this one as their template.
    pub const INHERIT: u32 = 1;
    pub const WRITE: u32 = 2;
    pub const READ: u32 = 4;
}

/// Where a topic's queues are.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    #[serde(rename = "brokerDatas")]
    pub brokers: Vec<BrokerAddresses>,
    /// Filter servers are obsolete, but old clients expect the table.
    #[serde(rename = "filterServerTable", skip_deserializing)]
    pub filter_servers: BTreeMap<String, Vec<String>>,
    /// `broker:queue count;...`, which producers use in place of [`Self::queues`].
    #[serde(rename = "orderTopicConf", skip_serializing_if = "Option::is_none")]
    pub ordered_queues: Option<String>,
    #[serde(rename = "queueDatas")]
    pub queues: Vec<BrokerQueues>,
}

impl Route {
    pub fn master_address(&self, broker_name: &str) -> Option<&str> {
        self.brokers.iter().find(|broker| broker.name == broker_name)?.master_address()
    }

    /// The queues that take sends, each set with the address of its master.
    pub fn writable(&self) -> impl Iterator<Item = (&BrokerQueues, &str)> {
        self.queues
            .iter()
            .filter(|queues| queues.permission & permission::WRITE != 0 && queues.write_queue_count > 0)
            .filter_map(|queues| Some((queues, self.master_address(&queues.broker_name)?)))
    }
}

/// A master and its slaves, which share a name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerAddresses {
    /// `host:port` by broker id.
    #[serde(rename = "brokerAddrs")]
    pub addresses: BTreeMap<u64, String>,
    #[serde(rename = "brokerName")]
    pub name: String,
    #[serde(default)]
    pub cluster: String,
}

impl BrokerAddresses {
    pub fn master_address(&self) -> Option<&str> {
        self.addresses.get(&MASTER_ID).map(String::as_str)
    }
}

/// A topic's queues on one broker.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerQueues {
    #[serde(rename = "brokerName")]
    pub broker_name: String,
    #[serde(rename = "perm")]
    pub permission: u32,
    #[serde(rename = "readQueueNums")]
    pub read_queue_count: u32,
    /// [`Self::sys_flag`] under the name that Go and older Java clients know.
    #[serde(rename = "topicSynFlag", default)]
    pub old_sys_flag: i32,
    #[serde(rename = "topicSysFlag", default)]
    pub sys_flag: i32,
    #[serde(rename = "writeQueueNums")]
    pub write_queue_count: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterInfo {
    /// By broker name.
    #[serde(rename = "brokerAddrTable")]
    pub brokers: BTreeMap<String, BrokerAddresses>,
    /// The broker names of each cluster.
    #[serde(rename = "clusterAddrTable")]
    pub clusters: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicList {
    /// With the system topics, a broker that can list more of them.
    #[serde(rename = "brokerAddr", skip_serializing_if = "Option::is_none")]
    pub broker_address: Option<String>,
    #[serde(rename = "topicList")]
    pub topics: Vec<Arc<str>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KvTable {
    pub table: BTreeMap<String, String>,
}
