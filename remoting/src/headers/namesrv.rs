//! Headers of the requests to a name server.

use crate::fields::headers;

headers! {
    RouteQuery<'a> {
        topic: &'a str = "topic",
        standard_json_only: Option<bool> = "acceptStandardJsonOnly",
    }
}
