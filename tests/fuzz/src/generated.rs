//! Seeded batches of messages that resemble each other, some of them damaged.

use fastrand::Rng;

use crate::check_batch;

const NAMES: [&str; 12] = [
    "text",
    "whole",
    "real",
    "flag",
    "any",
    "inner",
    "list",
    "other",
    "",
    "t\\u0065xt",
    "texts",
    "a long name, \\\"quoted\\\" é",
];
const NUMBERS: [&str; 16] = [
    "0",
    "-0",
    "7",
    "-12",
    "0.0",
    "12.50",
    "-1e3",
    "1E+2",
    "2.5e-3",
    "1e999",
    "1e-999",
    "1700000000000",
    "9007199254740993",
    "9223372036854775807",
    "-9223372036854775809",
    "0.1234567890123456789012",
];
const PIECES: [&str; 14] = [
    "a",
    "12",
    " ",
    "é",
    "😀",
    "true",
    "}",
    ",",
    "\\\"",
    "\\\\",
    "\\n",
    "\\u00e9",
    "\\ud83d\\ude00",
    "a stretch of text that is longer than the sixty-four bytes of one block",
];
const DAMAGE: &[u8] = b"\"\\{}[],:0-+.eEu tfn\n\x0c\x1f\x7f\xc3";

struct Generator {
    /// Chooses the members and the spacing, and starts again for each message of a batch.
    shape: Rng,
    values: Rng,
}

impl Generator {
    fn space(&mut self) -> &'static str {
        match self.values.u8(..100) {
            0 => "\t \r\n",
            _ => ["", "", "", " "][self.shape.usize(..4)],
        }
    }

    fn object(&mut self, depth: usize) -> String {
        let mut names = NAMES;
        self.shape.shuffle(&mut names);
        let mut members = Vec::new();
        for mut name in names.into_iter().take(self.shape.usize(..7)) {
            if self.values.u8(..40) == 0 {
                name = self.values.choice(NAMES).unwrap();
            }
            let [a, b, c, d] = [(); 4].map(|()| self.space());
            members.push(format!(
                "{a}\"{name}\"{b}:{c}{}{d}",
                self.value(name, depth + 1)
            ));
        }
        format!("{{{}{}}}", members.join(","), self.space())
    }

    /// Mostly of the type that the step expects under this name.
    fn value(&mut self, name: &str, depth: usize) -> String {
        let name = match self.values.u8(..12) == 0 || matches!(name, "any" | "other") {
            true => self.values.choice(&NAMES[..7]).unwrap(),
            false => name,
        };
        match name {
            "whole" if self.values.bool() => self.values.i64(..).to_string(),
            "real" if self.values.bool() => (self.values.f64() * 1e4).to_string(),
            "whole" | "real" => self.values.choice(NUMBERS).unwrap().to_owned(),
            "flag" => self.values.bool().to_string(),
            "any" => "null".to_owned(),
            "inner" if depth < 4 => self.object(depth),
            "list" if depth < 4 => {
                let items = ["whole", "inner", "any"]
                    .into_iter()
                    .take(self.values.usize(..4));
                let items = items.map(|it| self.space().to_owned() + &self.value(it, depth + 1));
                format!("[{}]", Vec::from_iter(items).join(","))
            }
            _ => {
                let pieces = (0..self.values.usize(..4)).flat_map(|_| self.values.choice(PIECES));
                format!("\"{}\"", String::from_iter(pieces))
            }
        }
    }

    fn damage(&mut self, message: &mut Vec<u8>) {
        let at = self.values.usize(..message.len());
        let byte = DAMAGE[self.values.usize(..DAMAGE.len())];
        match self.values.u8(..7) {
            0 => message.truncate(at),
            1 | 2 => _ = message.remove(at),
            3 | 4 => message.insert(at, byte),
            _ => message[at] = byte,
        }
    }
}

#[test]
fn generated_messages_are_read_and_written_as_serde_json_has_them() {
    const BATCHES: usize = 3000;
    const SIZE: usize = 4;
    let mut failed = 0;
    for seed in 0..BATCHES as u64 {
        let (shape, values) = (Rng::with_seed(seed), Rng::with_seed(!seed));
        let mut generator = Generator { shape, values };
        let messages = [(); SIZE].map(|()| {
            generator.shape.seed(seed);
            let mut message = generator.object(0).into_bytes();
            if generator.values.u8(..3) == 0 {
                generator.damage(&mut message);
            }
            message
        });
        failed += check_batch(&messages.each_ref().map(Vec::as_slice));
    }
    let share = failed as f64 / (BATCHES * SIZE) as f64;
    assert!(
        (0.2..0.7).contains(&share),
        "{share} of the messages failed"
    );
}

#[test]
fn no_message_is_completed_by_its_neighbour() {
    let whole = r#"{"text":"é","whole":12,"list":[1,{"text":"b"}],"flag":true}"#.as_bytes();
    for at in 1..whole.len() {
        let (start, end) = whole.split_at(at);
        assert!(check_batch(&[whole, start, end, whole]) >= 1);
    }
}

#[test]
fn unusual_messages_are_read_as_serde_json_has_them() {
    let deep = format!(
        r#"{{"other":{}{},"whole":1}}"#,
        "[".repeat(9000),
        "]".repeat(9000)
    );
    let accepted = [
        &deep,
        "\u{feff}{\"whole\":1}\x0c",
        r#"{"other":"\ud800","whole":1}"#,
        r#"{"whole":1,"whole":1}"#,
        "17",
    ];
    assert_eq!(check_batch(&accepted.map(str::as_bytes)), 0);
    let refused = [
        r#"{"whole":1,"whole":2}"#,
        r#"{"\ud800":1}"#,
        r#"{"text":"\ud800"}"#,
        r#"{"whole":01}"#,
        r#"{"list":[1,]}"#,
        r#"{"whole":1,}"#,
        "[{}]",
        "",
    ];
    assert_eq!(check_batch(&refused.map(str::as_bytes)), refused.len());
}
