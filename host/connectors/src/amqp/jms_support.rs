//! What the JMS connector does over AMQP 0-9-1 on RabbitMQ, whose AMQP 1.0 can only read from
//! queues and cannot create them.

use lapin::{
    options::QueueDeclareOptions,
    types::{AMQPValue, FieldTable, ShortString},
};
use weir_core::{ConnectorError, records::Value};

use super::{
    connection::Broker,
    error::{REPLY_SUCCESS, classify},
    short_string::short_string,
    stream,
};
use crate::common::net::Server;

/// Deletes a temporary queue whose subscriber never attaches.
const QUEUE_EXPIRY_MILLIS: i32 = 60_000;

/// Declares a queue, binds it to `topic` and returns its name. Without a `durable` name, the queue
/// is deleted when its subscriber leaves.
pub(crate) async fn bind_to_topic(
    server: &Server,
    vhost: Option<String>,
    durable: Option<String>,
    topic: &str,
) -> Result<String, ConnectorError> {
    let (mut arguments, auto_delete) = (FieldTable::default(), durable.is_none());
    if auto_delete {
        arguments.insert("x-expires".into(), AMQPValue::LongInt(QUEUE_EXPIRY_MILLIS));
    }
    let name = durable.unwrap_or_else(|| format!("weir.{:016x}", fastrand::u64(..)));
    let (queue, topic) = (validate_name(&name)?, validate_name(topic)?);
    let connection = Broker::connect_beside(server, vhost).await?;
    let bind = async {
        let options = QueueDeclareOptions {
            auto_delete,
            ..QueueDeclareOptions::durable()
        };
        let channel = connection.create_channel().await?;
        channel
            .queue_declare(queue.clone(), options, arguments)
            .await?;
        let (options, arguments) = Default::default();
        channel
            .queue_bind(queue, "amq.topic".into(), topic, options, arguments)
            .await?;
        connection.close(REPLY_SUCCESS, "".into()).await
    };
    bind.await.map(|()| name).map_err(classify)
}

/// Declares a durable queue.
pub(crate) async fn declare_queue(
    server: &Server,
    vhost: Option<String>,
    name: &str,
) -> Result<(), ConnectorError> {
    let (queue, options) = (validate_name(name)?, QueueDeclareOptions::durable());
    let connection = Broker::connect_beside(server, vhost).await?;
    let declare = async {
        let channel = connection.create_channel().await?;
        (channel.queue_declare(queue, options, FieldTable::default())).await?;
        connection.close(REPLY_SUCCESS, "".into()).await
    };
    declare.await.map_err(classify)
}

pub(crate) async fn is_stream(
    server: &Server,
    vhost: Option<String>,
    name: &str,
) -> Result<bool, ConnectorError> {
    let queue = validate_name(name)?;
    let connection = Broker::connect_beside(server, vhost).await?;
    let is_stream = stream::is_stream(&connection, &queue).await;
    connection.close(REPLY_SUCCESS, "".into()).await.ok();
    is_stream
}

fn validate_name(name: &str) -> Result<ShortString, ConnectorError> {
    short_string(Value::String(name))
        .map_err(|cause| ConnectorError::Permanent(format!("`{name}` {cause}")))
}
