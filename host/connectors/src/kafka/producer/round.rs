//! How much the writer sends before it waits for the brokers.

/// Refusals for size make rounds smaller, down to this.
const MIN_BYTES: usize = 64 << 10;

/// The limits on one round, which start as librdkafka's limits on one batch.
pub(super) struct RoundLimits {
    pub bytes: usize,
    pub records: usize,
    max_records: usize,
}

impl RoundLimits {
    pub fn new(bytes: usize, records: usize) -> Self {
        Self {
            bytes,
            records,
            max_records: records,
        }
    }

    /// The last write has found the records that it had to narrow down.
    pub fn start_write(&mut self) {
        self.records = self.max_records;
    }

    pub fn stored(&mut self) {
        self.records = self.max_records.min(self.records * 2);
    }

    /// A round of `bytes` was too large. That ends a transaction, so the next one's rounds must all fit.
    pub fn stay_below(&mut self, bytes: usize) {
        self.bytes = self.bytes.min(bytes / 2);
    }

    /// A round of `sent` records failed without the broker naming one, so smaller rounds must find
    /// it.
    pub fn refused(&mut self, sent: usize, is_too_large: bool) {
        self.records = (sent / 2).max(1);
        if is_too_large {
            // The topic allows less than the client does, and would refuse later rounds too.
            self.bytes = (self.bytes / 2).max(MIN_BYTES.min(self.bytes));
        }
    }
}

#[test]
fn refusals_for_size_lower_the_bytes_for_good_but_not_below_the_minimum() {
    let mut limits = RoundLimits::new(1_000_000, 10_000);
    let sizes = [(); 5].map(|()| {
        limits.refused(100, true);
        limits.stored();
        limits.start_write();
        limits.bytes
    });
    assert_eq!(sizes, [500_000, 250_000, 125_000, 65_536, 65_536]);

    let mut small = RoundLimits::new(5000, 10_000);
    small.refused(100, true);
    assert_eq!(small.bytes, 5000);
}

#[test]
fn other_refusals_halve_the_records_until_rounds_are_stored_again() {
    let mut limits = RoundLimits::new(1_000_000, 100);
    limits.refused(60, false);
    assert_eq!((limits.bytes, limits.records), (1_000_000, 30));
    limits.stored();
    assert_eq!(limits.records, 60);
    limits.stored();
    assert_eq!(limits.records, 100);
    limits.refused(1, false);
    assert_eq!(limits.records, 1);
    limits.start_write();
    assert_eq!(limits.records, 100);
}
