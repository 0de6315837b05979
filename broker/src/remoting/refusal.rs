//! The response code of each error.

use apogee_remoting::Refusal;
use apogee_remoting::code::response::*;
use apogee_store::StoreError;

use crate::error::BrokerError;

impl From<BrokerError> for Refusal {
    fn from(error: BrokerError) -> Self {
        let code = match &error {
            BrokerError::Invalid(_) | BrokerError::Name(_) => INVALID_PARAMETER,
            BrokerError::IllegalMessage(_) => MESSAGE_ILLEGAL,
            BrokerError::Forbidden(_) => NO_PERMISSION,
            BrokerError::NoTopic(_) | BrokerError::NoTopicAndNoCreation(_) => TOPIC_NOT_EXIST,
            BrokerError::NoGroup(_) => SUBSCRIPTION_GROUP_NOT_EXIST,
            BrokerError::NoSubscription { .. } => SUBSCRIPTION_NOT_EXIST,
            BrokerError::BadFilter(_) => SUBSCRIPTION_PARSE_FAILED,
            BrokerError::NotFound(_) => QUERY_NOT_FOUND,
            BrokerError::TooLate(_) => ILLEGAL_OPERATION,
            BrokerError::Unsupported(_) => REQUEST_CODE_NOT_SUPPORTED,
            // Producers try another broker on this code.
            BrokerError::Unavailable(_)
            | BrokerError::Store(StoreError::Full { .. } | StoreError::Stopped(_)) => SERVICE_NOT_AVAILABLE,
            BrokerError::Store(fault @ (StoreError::Damaged { .. } | StoreError::Io(_))) => {
                tracing::error!("{fault}");
                SYSTEM_ERROR
            }
            BrokerError::Offline(_) | BrokerError::Store(_) => SYSTEM_ERROR,
        };
        Self::new(code, error)
    }
}
