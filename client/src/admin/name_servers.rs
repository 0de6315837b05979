//! What name servers keep themselves. They do not talk to each other, so a change goes to each.

use std::collections::BTreeMap;

use apogee_remoting::bodies::KvTable;
use apogee_remoting::code::request;
use apogee_remoting::code::response::QUERY_NOT_FOUND;
use apogee_remoting::{Frame, WriteFields, headers};
use serde::Serialize;

use super::error::NoneOn;
use super::gather::gather;
use super::{Admin, AdminError, Partial, Result, Scope};
use crate::connection::read_header;

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WritePermissionChange {
    pub name_server: String,
    pub broker: String,
    pub topic_count: u64,
}

impl Admin {
    /// Gives the reply of each name server that obeyed, with its address.
    pub(super) async fn order_name_servers(
        &self,
        code: i32,
        fields: &impl WriteFields,
    ) -> Result<Partial<Vec<(String, Frame<'static>)>>> {
        let order = |address: String| async move {
            let reply = self.client.request(&address, code, fields, &[]).await;
            Ok((address, reply.map_err(AdminError::NameServer)?))
        };
        gather(self.client.name_servers().iter().cloned().map(order).collect()).await
    }

    /// Removes or restores the write permission in the routes of one broker's topics.
    pub async fn set_write_permission(
        &self,
        scope: &Scope,
        writable: bool,
    ) -> Result<Partial<Vec<WritePermissionChange>>> {
        let broker = self.only_broker(scope).await?.name;
        let code =
            if writable { request::ADD_WRITE_PERM_OF_BROKER } else { request::WIPE_WRITE_PERM_OF_BROKER };
        let replies =
            self.order_name_servers(code, &headers::BrokerName { cluster: None, name: &broker }).await?;
        let mut changes = Vec::new();
        for (name_server, reply) in replies.value {
            let topic_count = if writable {
                read_header(&name_server, &reply)
                    .map(|reply: headers::AddWritePermissionReply| reply.topic_count)
            } else {
                read_header(&name_server, &reply)
                    .map(|reply: headers::WipeWritePermissionReply| reply.topic_count)
            };
            let topic_count = topic_count.map_err(AdminError::NameServer)?;
            changes.push(WritePermissionChange { name_server, broker: broker.clone(), topic_count });
        }
        Ok(Partial { value: changes, failures: replies.failures })
    }

    /// The keys and values of one namespace of the key-value table.
    pub async fn values(&self, namespace: &str) -> Result<BTreeMap<String, String>> {
        let query = headers::KvNamespace { namespace };
        let table = self.client.ask_name_servers::<KvTable>(request::GET_KVLIST_BY_NAMESPACE, &query).await;
        Ok(table.map_err(AdminError::NameServer).none_on(&[QUERY_NOT_FOUND])?.unwrap_or_default().table)
    }

    pub async fn value(&self, namespace: &str, key: &str) -> Result<String> {
        let unknown = || AdminError::UnknownKey { namespace: namespace.to_owned(), key: key.to_owned() };
        self.values(namespace).await?.remove(key).ok_or_else(unknown)
    }

    /// Sets a key, or with `None` deletes it. Gives the name servers that did.
    pub async fn set_value(
        &self,
        namespace: &str,
        key: &str,
        value: Option<&str>,
    ) -> Result<Partial<Vec<String>>> {
        let replies = match value {
            Some(value) => {
                self.order_name_servers(request::PUT_KV_CONFIG, &headers::KvEntry { namespace, key, value })
                    .await
            }
            None => {
                self.order_name_servers(request::DELETE_KV_CONFIG, &headers::KvKey { namespace, key }).await
            }
        };
        Ok(replies?.map(|replies| replies.into_iter().map(|(address, _)| address).collect()))
    }
}
