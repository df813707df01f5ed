//! Creates ACLs. The `rdkafka` crate has no call for that, so this writes the request itself.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use super::cluster::Kafka;
use crate::fresh_name;

/// The discriminants are the protocol's codes.
#[derive(Clone, Copy)]
pub enum Right {
    Read = 3,
    Write = 4,
    Create = 5,
    Describe = 8,
    DescribeConfigs = 10,
}

#[derive(Clone, Copy)]
pub enum Resource {
    Topic = 2,
    Group = 3,
    TransactionalIdPrefix = 5,
}

/// `CreateAcls` version 1, with no correlation id and no client id, for one entry.
const HEAD: [u8; 14] = [0, 30, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1];
const LITERAL: u8 = 3;
const PREFIXED: u8 = 4;
const ALLOW: u8 = 3;

impl Kafka {
    pub fn allow(&self, user: &str, right: Right, resource: Resource, name: &str) {
        let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
        let pattern = match resource {
            Resource::TransactionalIdPrefix => PREFIXED,
            _ => LITERAL,
        };
        let request = [
            &HEAD[..],
            &[resource as u8],
            &text(name),
            &[pattern],
            &text(&format!("User:{user}")),
            &text("*"),
            &[right as u8, ALLOW],
        ]
        .concat();
        let mut broker = TcpStream::connect(("127.0.0.1", self.port())).unwrap();
        let length = (request.len() as u32).to_be_bytes();
        broker.write_all(&[&length[..], &request].concat()).unwrap();
        let mut response = [0; 18];
        broker.read_exact(&mut response).unwrap();
        assert_eq!(response[16..], [0, 0], "the error code of the entry");
        // The broker applies changes in order, so it has the ACL once it has this topic.
        self.create(&fresh_name(), 1);
    }
}
