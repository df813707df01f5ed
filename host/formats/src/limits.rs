//! Limits the depth and the size of one decoded body.

use weir_manifest::Decode;

/// Any body may grow by this much, since an empty Protobuf message expands to all its defaults.
const BASE_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub(crate) struct Limits {
    max_depth: usize,
    max_growth: usize,
    /// Proportional to the body's size, so that a batch of small bodies stays small.
    bytes_left: usize,
}

impl Limits {
    pub fn new(config: &Decode, body_bytes: usize) -> Self {
        Self {
            max_depth: config.max_depth.0,
            max_growth: config.max_growth.0,
            bytes_left: BASE_BYTES + body_bytes.saturating_mul(config.max_growth.0),
        }
    }

    /// Counts `bytes` of output against `decode.max_growth`.
    pub fn spend(&mut self, bytes: usize) -> Result<(), String> {
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or_else(|| {
            let growth = self.max_growth;
            format!("would grow to more than {growth} times its size (`decode.max_growth`)")
        })?;
        Ok(())
    }

    pub fn bytes_left(&self) -> usize {
        self.bytes_left
    }

    /// Lets a compressed body grow as one of `factor` times its size could.
    pub fn multiply(&mut self, factor: usize) {
        self.max_growth *= factor;
        self.bytes_left = self.bytes_left.saturating_mul(factor);
    }

    /// The outermost list, object or element is at depth 1.
    pub fn check_depth(&self, depth: usize) -> Result<(), String> {
        match depth <= self.max_depth {
            true => Ok(()),
            false => Err(format!(
                "is nested deeper than `decode.max_depth` ({})",
                self.max_depth
            )),
        }
    }

    /// Whether `json` has too few brackets to be nested too deeply. It need not be valid.
    pub fn is_clearly_shallow(&self, json: &str) -> bool {
        let mut brackets = memchr::memchr2_iter(b'[', b'{', json.as_bytes());
        brackets.nth(self.max_depth).is_none()
    }

    /// Checks the depth of `json`, which must be valid.
    pub fn check_nesting(&self, json: &str) -> Result<(), String> {
        let (mut bytes, mut depth, mut in_string) = (json.bytes(), 0, false);
        while let Some(byte) = bytes.next() {
            match byte {
                b'"' => in_string = !in_string,
                b'\\' => _ = bytes.next(),
                b'[' | b'{' if !in_string => {
                    depth += 1;
                    self.check_depth(depth)?;
                }
                b']' | b'}' if !in_string => depth -= 1,
                _ => {}
            }
        }
        Ok(())
    }
}
