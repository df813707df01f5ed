//! `type = "kafka"`, on librdkafka. `config.rs` has the manifest keys, and `connector.rs` builds
//! the source and the sink from them. `client/` has what the consumer and the producer share, and
//! `login/` their SASL logins.
//!
//! # From the poll to the committed offset
//!
//! Kafka acknowledges no single message. A consumer group commits one offset for each partition,
//! which says that everything before it is done. One task and two threads take part:
//!
//! | Who | Runs | Because |
//! |---|---|---|
//! | The pipeline's source task | `consumer/reader.rs` | It calls `read`, `settle` and `close`. |
//! | The poll thread, `weir-kafka` | `consumer/{session,poller,rebalance}.rs` | Polls block. |
//! | The commit thread, `weir-commits` | `consumer/commit.rs` | Polls must not wait for a commit. |
//!
//! They share one `GroupContext` (`consumer/context.rs`). For each of the consumer's partitions it
//! holds an `Assignment` (`consumer/assignments.rs`) and a `PartitionOffsets`
//! (`consumer/partition.rs`). Three offsets advance past each message, in this order: `polled`,
//! `settled` and `committed`.
//!
//! 1. **Connect.** `KafkaSource::connect` (`source.rs`) calls `GroupReader::connect`
//!    (`consumer/reader.rs`), which starts the poll thread. There `ConsumerGroup::run`
//!    (`consumer/session.rs`) joins the group and starts the commit thread.
//! 2. **Poll.** `Poller::poll_chunk` (`consumer/poller.rs`) polls librdkafka, and
//!    `ChunkBuilder::push` (`consumer/chunk.rs`) copies each record into columns.
//!    `GroupContext::track_polled` advances `polled`, and `Poller::run` sends the chunk to the
//!    reader through a channel.
//! 3. **Read.** `GroupReader::read` returns the chunk's messages to the pipeline, and appends each
//!    one's `MessageOffset` to its queue `to_settle`.
//! 4. **Process.** The pipeline transforms the messages, and waits until the sinks have stored the
//!    output. `docs/architecture.md` follows that part.
//! 5. **Settle.** The pipeline's commit stage calls `GroupReader::settle` for the oldest finished
//!    messages, always in the order of reading. That pops them from `to_settle`, and
//!    `GroupContext::settle` advances `settled`. Nothing has been sent to Kafka yet. With
//!    `ack = "received"`, this happens before step 4.
//! 6. **Commit.** Every `auto.commit.interval.ms` (75 by default), `commit_periodically`
//!    (`consumer/commit.rs`) runs `GroupContext::commit_locked`. That collects every `settled` that
//!    differs from `committed`, and `OffsetStore::commit` (`consumer/offset_store.rs`) sends them
//!    to the group's coordinator. Its answer advances `committed`, and the message is acknowledged.
//!
//! librdkafka's own auto-commit is off. After a crash, the messages past `committed` are read
//! again. Three events commit without waiting for the interval:
//!
//! - **A rebalance.** `GroupContext::revoke` (`consumer/rebalance.rs`) makes `read` return
//!   `SourceEvent::Revoking`, waits until the revoked partitions' messages are settled, and
//!   commits.
//! - **The end of a connection.** `GroupReader::close` stops the poller, and `commit_on_close`
//!   runs. Offsets that cannot be committed pass to the next connection in a `CarryOver`.
//! - **A gap** before a polled record, which makes the poller wake the commit thread.
//!
//! A source that keeps a step's state takes steps 2 to 5 too, but joins its group and commits as
//! `state/mod.rs` describes. With exactly-once delivery, a transaction commits the offsets before step 5,
//! as `consumer/exactly_once.rs` describes.
//!
//! # From a record to its delivery report
//!
//! `KafkaSink::connect` (`sink.rs`) opens a `TopicWriter` (`producer/writer.rs`). Its `write`
//! encodes each row (`producer/record.rs`), queues the records (`producer/queue.rs`), and returns
//! once every in-sync replica has them.

mod client;
mod config;
mod connector;
mod consumer;
mod dead_letter;
mod fields;
mod login;
mod producer;
mod sink;
mod source;
mod start;
mod state;
mod table;
mod transactions;

pub(crate) use config::{KafkaSinkConfig, KafkaSourceConfig};
