//! Keeps a redrive from counting a message twice.
//!
//! The dead letter of a failed message carries a ticket, which is committed with the message's batch.
//! A redrive counts a letter only if its ticket is stored, and deletes the ticket in the same commit.
//! So it skips a letter that it has counted, and one whose batch was run again after a kill.
//!
//! A volatile source gives no message again, so its letters count even if their batch was never
//! committed. Their tickets are stored only once they are redeemed.

use std::{fmt, str::FromStr};

use weir_core::{Bytes, ShardId};

use crate::{
    layout::{Table, TableKind},
    shard::Shard,
};

const VOLATILE: &str = "volatile";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket {
    pub shard: ShardId,
    /// Tells the shard from that of another `--state` or changelog.
    issuer: u64,
    number: u64,
    is_volatile: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TicketStatus {
    Open,
    /// Its message is counted, or has another dead letter.
    Void,
    /// It belongs to other state, so nothing is known about its message.
    Foreign,
}

impl Ticket {
    /// Gives a new shard the number that its tickets carry, and returns that number.
    pub fn issuer(shard: &mut Shard) -> Result<u64, String> {
        let key = table().key(&[]);
        if let Some(Ok(bytes)) = shard.get(&key)?.map(|it| it[..].try_into()) {
            return Ok(u64::from_be_bytes(bytes));
        }
        let issuer = fastrand::u64(..);
        shard.put(key, Some(Bytes::new(&issuer.to_be_bytes())));
        Ok(issuer)
    }

    pub fn issue(shard: &mut Shard, is_volatile: bool) -> Result<Self, String> {
        let ticket = Self {
            shard: shard.id(),
            issuer: Self::issuer(shard)?,
            number: fastrand::u64(..),
            is_volatile,
        };
        if !is_volatile {
            shard.put(ticket.key(), Some(Bytes::default()));
        }
        Ok(ticket)
    }

    pub fn status(self, shard: &mut Shard) -> Result<TicketStatus, String> {
        Ok(
            match shard.get(&self.key())?.is_some() != self.is_volatile {
                _ if Self::issuer(shard)? != self.issuer => TicketStatus::Foreign,
                true => TicketStatus::Open,
                false => TicketStatus::Void,
            },
        )
    }

    pub fn redeem(self, shard: &mut Shard) {
        shard.put(self.key(), self.is_volatile.then(Bytes::default));
    }

    fn key(self) -> Bytes {
        table().key(&self.number.to_be_bytes())
    }
}

fn table() -> Table {
    Table::new(TableKind::Tickets, "")
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            shard,
            issuer,
            number,
            ..
        } = self;
        write!(f, "{shard}-{issuer:016x}-{number:016x}")?;
        match self.is_volatile {
            true => write!(f, "-{VOLATILE}"),
            false => Ok(()),
        }
    }
}

impl FromStr for Ticket {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parts = text.splitn(4, '-');
        let mut next = || parts.next().unwrap_or_default();
        Ok(Self {
            shard: next().parse()?,
            issuer: u64::from_str_radix(next(), 16)?,
            number: u64::from_str_radix(next(), 16)?,
            is_volatile: next() == VOLATILE,
        })
    }
}
