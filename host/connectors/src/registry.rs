//! The list of connectors. The manifest's parser and its schema are made from it.

#[macro_use]
mod generate;
mod left_out;
#[cfg(all(test, feature = "default"))]
mod manifest_tests;

// A line has the connector's `type`, which is also its Cargo feature, and the structs of its keys.
//
// Tenants may use a connector that is `confined`. That means that it opens files only through
// `BuildContext::folder`, passes every address through `confine::admit_address`, takes no
// credentials from the machine for a tenant, and has its server's redirects described in the threat
// model.
connectors! {
    "file" => File { source: file::FileSourceConfig, sink: file::FileSinkConfig, confined: true },
    "amqp" => Amqp { source: amqp::AmqpSourceConfig, sink: amqp::AmqpSinkConfig, confined: true },
    "kafka" => Kafka { source: kafka::KafkaSourceConfig, sink: kafka::KafkaSinkConfig, confined: true },
    "jms" => Jms { source: jms::JmsSourceConfig, sink: jms::JmsSinkConfig, confined: true },
    "rocketmq" => Rocketmq { source: rocketmq::RocketmqSourceConfig, sink: rocketmq::RocketmqSinkConfig, confined: true },
    "ibm-mq" => IbmMq { source: ibm_mq::IbmMqSourceConfig, sink: ibm_mq::IbmMqSinkConfig, confined: true },
    "socket" => Socket { source: socket::SocketSourceConfig, sink: socket::SocketSinkConfig, confined: true },
    "http" => Http { source: http::HttpSourceConfig, sink: http::HttpSinkConfig, confined: true },
    "postgres" => Postgres { source: sql::PostgresSourceConfig, sink: sql::PostgresSinkConfig, confined: true },
    "postgres-cdc" => PostgresCdc { source: sql::PostgresCdcSourceConfig, confined: true },
    "mssql" => Mssql { source: sql::MssqlSourceConfig, confined: true },
    "oracle" => Oracle { source: sql::OracleSourceConfig, confined: true },
    "trino" => Trino { source: sql::TrinoSourceConfig, confined: true },
    "s3" => S3 { source: s3::S3SourceConfig, sink: s3::S3SinkConfig, confined: true },
    "elasticsearch" => Elasticsearch { source: elasticsearch::ElasticsearchSourceConfig, sink: elasticsearch::ElasticsearchSinkConfig, confined: true },
}
