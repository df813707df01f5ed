//! What PostgreSQL cannot confirm: untyped values, mistakes and limits. An end-to-end test compares
//! the rest with that server.

use weir_core::records::{ColumnBuilder, Field, FieldType, Records, Value, literal};
use weir_manifest::{Document, Key, Problem, Severity};

use crate::{Input, Projection, Scope, functions};

/// `raw` is untyped text, and the JSON fields are members of a body.
const FIELDS: [(&str, FieldType, [&str; 3]); 9] = [
    ("n", FieldType::Integer, ["4", "0", "null"]),
    ("x", FieldType::Number, ["1.005", "-2.5", "null"]),
    ("s", FieldType::String, [r#""a-1""#, r#""""#, "null"]),
    (
        "raw",
        FieldType::String,
        [r#""10""#, r#""9.5""#, r#""n/a""#],
    ),
    (
        "at",
        FieldType::Timestamp,
        [
            r#""2025-10-26T01:30:15.5Z""#,
            r#""9999-12-31T00:00:00Z""#,
            "null",
        ],
    ),
    (
        "j",
        FieldType::Json,
        ["9007199254740993", "2.5", r#""oslo""#],
    ),
    (
        "user",
        FieldType::Json,
        [r#"{"id": 7, "tags": ["a", null]}"#, "[1, 2]", "null"],
    ),
    (
        "headers",
        FieldType::Pairs,
        [r#"[["k", "12"], ["k", "x"]]"#, r#"[["k", null]]"#, "null"],
    ),
    (
        "b",
        FieldType::Binary,
        [r#""ab""#, r#"{"base64": "/w=="}"#, "null"],
    ),
];

struct Fields;

impl Scope for Fields {
    fn find(&mut self, name: &str, _: bool) -> Result<Input, Problem> {
        let column = FIELDS.iter().position(|it| it.0 == name);
        let column = column.ok_or_else(|| Key::default().problem("no such field"))?;
        let kind = FIELDS[column].1;
        Ok(Input {
            column,
            kind,
            is_untyped: name == "raw" || kind == FieldType::Json,
            is_body: false,
            is_member: kind == FieldType::Json,
        })
    }
}

fn records() -> Records {
    let columns = FIELDS.map(|(_, kind, values)| {
        let mut column = ColumnBuilder::new(kind, 3);
        values
            .iter()
            .for_each(|it| literal::push(it, kind, &mut column).unwrap());
        column.finish()
    });
    Records::new(3, columns.into())
}

fn plan(text: &str) -> Result<(Projection, Field), Problem> {
    let mut projection = Projection::default();
    let field = projection.select("v", text, Key::new("v"), &mut Fields)?;
    Ok((projection, field))
}

/// Each row's value as JSON, or `!` if it fails.
fn results(projection: &Projection, input: &Records) -> Vec<String> {
    let projected = projection.apply(input, 1_000_000).unwrap();
    assert_eq!(
        projected.rows.len() + projected.failures.len(),
        input.rows()
    );
    let mut results = vec!["!".to_owned(); input.rows()];
    for (index, &row) in projected.rows.iter().enumerate() {
        let mut json = Vec::new();
        projected.records.value(0, index).write_json(&mut json);
        results[row as usize] = String::from_utf8(json).unwrap();
    }
    results
}

fn check(cases: &[(&str, &str)]) {
    let wrong = Vec::from_iter(cases.iter().filter_map(|(text, expected)| {
        let found = plan(text).map_or_else(
            |it| it.to_string(),
            |it| results(&it.0, &records()).join(" "),
        );
        (found != *expected).then(|| format!("{text}: {found}"))
    }));
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn untyped_values_take_the_type_that_their_place_asks_for() {
    check(&[
        ("raw > 9.7", "true false !"),
        ("raw + 1", "11 10.5 !"),
        ("raw / 4", "2.5 2.375 !"),
        ("raw * 1.5", "15.0 14.25 !"),
        ("j * 100.0 - 0.01", "900719925474099299.99 249.99 !"),
        ("-0.05 * raw + 0.5", "0.00 0.025 !"),
        ("j::integer", "9007199254740993 3 !"),
        ("coalesce(j, 0.5)", "9007199254740993 2.5 !"),
        ("raw = '10'", "true false false"),
        ("raw IN (9.5, 11)", "false true !"),
        ("TRY_CAST(raw AS number)", "10.0 9.5 null"),
        ("coalesce(raw, '0') > 9.7", "true false !"),
        ("j", r#"9007199254740993 2.5 "oslo""#),
        ("j + 1", "9007199254740994 3.5 !"),
        ("j = 9007199254740992", "false false !"),
        ("j = 9007199254740993", "true false !"),
        ("j > 5", "true false !"),
        ("j::text::number > 5", "true false !"),
        ("j LIKE 'os%'", "false false true"),
        ("j = CAST('2.50' AS json)", "false true false"),
        ("coalesce(user.id, 0)", "7 0 0"),
        ("at > '2025-10-26'", "true true null"),
        ("n = '4'", "true false null"),
    ]);
}

#[test]
fn json_and_headers_are_taken_apart_and_built() {
    check(&[
        ("user.id", "7 null null"),
        ("user.tags[0]", r#""a" null null"#),
        ("user.tags[1] IS NULL", "true true true"),
        ("user -> -1", "null 2 null"),
        ("user -> 'tags' ->> 0", r#""a" null null"#),
        ("user ->> 'id' > 6", "true null null"),
        ("'a' = ANY(user.tags)", "true null null"),
        ("2.0 = ANY(user)", "! true null"),
        ("contains(user.tags, 'a')", "! null null"),
        ("json_typeof(user)", r#""object" "array" null"#),
        ("json_array_length(user)", "! 2 null"),
        ("headers ->> 'k' > 11", "true null null"),
        ("headers.k", r#""12" null null"#),
        ("s -> 'a'", "! null null"),
        (
            "json_build_object('a\"', s, 'n', n)",
            r#"{"a\"":"a-1","n":4} {"a\"":"","n":0} {"a\"":null,"n":null}"#,
        ),
        (
            "json_build_array(n, b)",
            r#"[4,"YWI="] [0,"/w=="] [null,null]"#,
        ),
        ("to_json(s)", r#""a-1" "" null"#),
        (
            r#"user = CAST('{"tags":["\u0061",null],"id":7.0}' AS json)"#,
            "true false null",
        ),
    ]);
}

#[test]
fn functions_that_differ_from_postgresql_do_what_the_guide_says() {
    check(&[
        ("round(x, 2)", "1.01 -2.5 null"),
        ("round(x)", "1.0 -3.0 null"),
        ("x % 2", "1.005 -0.5 null"),
        (
            "1.0 / 3",
            "0.33333333333333333333 0.33333333333333333333 0.33333333333333333333",
        ),
        ("upper(b)", r#""AB" ! null"#),
        ("left(sha256(b), 8)", r#""fb8e20fc" "a8100ae6" null"#),
        ("contains(s, '-') AND ends_with(s, '1')", "true false null"),
        (r"regexp_extract(s, '-(\d)')", r#""1" null null"#),
        (r"regexp_extract(s, '-(\d)', 0)", r#""-1" null null"#),
        (
            "to_char(at, '%F %H:%M %z', 'Europe/Oslo')",
            r#""2025-10-26 02:30 +0100" "9999-12-31 01:00 +0100" null"#,
        ),
        ("date_part('hour', at, 'Asia/Tokyo')", "10 9 null"),
        (
            "to_timestamp('26/10/2025', '%d/%m/%Y', 'Europe/Oslo') < at",
            "true true null",
        ),
        ("to_timestamp(s, '%Y')", "! ! null"),
        (
            "to_timestamp_millis(raw)",
            r#""1970-01-01T00:00:00.01Z" "1970-01-01T00:00:00.0095Z" !"#,
        ),
        (
            "to_timestamp(n * 1000000000000)",
            r#"! "1970-01-01T00:00:00Z" null"#,
        ),
        ("extract(epoch FROM now() - current_date)", "1.0 1.0 1.0"),
    ]);
}

#[test]
fn a_row_fails_only_on_what_it_needs() {
    check(&[
        ("8 / n", "2 ! null"),
        ("8 / n IS NULL", "false ! true"),
        ("n <> 0 AND 8 / n > 1", "true false null"),
        ("n = 0 OR 8 / n > 1", "true true null"),
        ("CASE WHEN n = 0 THEN -1 ELSE 8 / n END", "2 -1 null"),
        ("CASE n WHEN 0 THEN -1 ELSE 8 / n END", "2 -1 null"),
        ("coalesce(nullif(n, 4), 8 / n)", "2 0 null"),
    ]);
}

#[test]
fn a_failure_names_its_place_and_quotes_no_value() {
    let failures = plan("raw > 1")
        .unwrap()
        .0
        .apply(&records(), 0)
        .unwrap()
        .failures;
    assert!(
        failures[0]
            .reason
            .starts_with("in `v`, field `raw` is not a"),
        "{failures:?}"
    );
    assert!(!failures[0].reason.contains("n/a"));
}

#[test]
fn a_mistake_is_pointed_at() {
    let cases = [
        ("n + nope", "nope", "no such field"),
        ("n > 1 AND s > 2", "2", "does not go with string"),
        ("s + 1", "s", "use `||`"),
        ("n AND true", "n", "must be boolean"),
        ("uper(s)", "uper", "did you mean `upper`?"),
        ("left(s)", "left", "give it 2"),
        ("'é' || s s", "s", "should end before this"),
        ("(n + 1 n)", "n", "expected )"),
        ("s = 'hunter2", "'hunter2", "close the quote"),
        ("n = 'hunter2'", "'hunter2'", "fail on every record"),
        ("s ~ '(hunter2'", "'(hunter2'", "unclosed group"),
        ("s LIKE raw", "raw", "a pattern cannot come from a message"),
        (
            "regexp_replace(s, 'a', raw)",
            "raw",
            "cannot come from a message",
        ),
        ("to_char(at, 'YYYY')", "'YYYY'", "%Y-%m-%d"),
        ("date_trunc('huor', at)", "'huor'", "did you mean `hour`?"),
        ("at + INTERVAL '1 month'", "'1 month'", "fixed length"),
        ("at + 1", "at + 1", "INTERVAL"),
        ("at - at", "at - at", "extract(epoch"),
        ("raw < j", "raw < j", "order is not known"),
        ("s = \"j\"", "\"j\"", "single quotes"),
        ("raw > '9'", "raw > '9'", "digits as text"),
        ("1 / 0", "1 / 0", "divides by zero"),
        ("CAST(at AS integer)", "at", "extract(epoch"),
    ];
    for (text, part, advice) in cases {
        let problem = plan(text)
            .err()
            .unwrap_or_else(|| panic!("{text} is accepted"));
        let message = problem.to_string();
        assert!(
            message.contains(advice) && !message.contains("hunter2"),
            "{text}: {message}"
        );
        let report = Document::new("s", format!("v = {0}{text} {0}", "'".repeat(3)))
            .report(Severity::Error, &problem);
        let mut lines = report.lines().skip_while(|it| !it.contains("v = "));
        let marked = lines
            .next()
            .unwrap()
            .chars()
            .zip(lines.next().unwrap().chars());
        assert_eq!(
            String::from_iter(marked.filter(|it| it.1 == '^').map(|it| it.0)),
            part,
            "{report}"
        );
    }
}

#[test]
fn expressions_have_limits_above_what_people_write() {
    let list = Vec::from_iter((0..9000).map(|it| it.to_string())).join(",");
    check(&[
        (&format!("n IN ({list})"), "true true null"),
        (&vec!["n = 4"; 1000].join(" OR "), "true false null"),
        (&vec!["n"; 60].join(" + "), "240 0 null"),
        (
            &format!("{}n{}", "abs(".repeat(20), ")".repeat(20)),
            "4 0 null",
        ),
        ("length(lpad(s, n * 1000000000))", "! 0 null"),
    ]);
    let nested = |open: &str, close: &str| format!("{}n{}", open.repeat(500), close.repeat(500));
    for (text, limit) in [
        (format!("s = '{}'", "a".repeat(70_000)), "64 KiB"),
        (vec!["n"; 3000].join("+"), "4096 names"),
        (vec!["n"; 2000].join("+"), "too deeply"),
        (format!("user{}", ".a".repeat(2000)), "too deeply"),
        (format!("n{}", "::int".repeat(2000)), "too deeply"),
        (nested("(", ")"), "too deeply"),
        (nested("CAST(", ""), "too deeply"),
        (nested("NOT ", ""), "SQL"),
        (nested("CASE WHEN ", ""), "SQL"),
        (format!("{}n", "POSITION(".repeat(28)), "SQL"),
        (format!("{}n", "CAST(".repeat(28)), "SQL"),
        (vec!["s ~ 'a'"; 300].join(" OR "), "256 patterns"),
        (r"s ~ '\w{1000}'".to_owned(), "4 MiB"),
    ] {
        let problem = plan(&text).err().unwrap().to_string();
        assert!(problem.contains(limit), "{:.40}: {problem}", text);
    }
}

#[test]
fn a_value_cannot_double_again_and_again() {
    let doubled = (0..8).fold("s".to_owned(), |it, _| {
        format!("replace({it}, 'a', 'aaaa')")
    });
    check(&[(&format!("length({doubled})"), "! 0 null")]);
}

#[test]
fn a_replacement_that_would_take_quadratic_time_fails_its_row() {
    let mut columns = records().slice(0, 1).columns().to_vec();
    let digits = "1".repeat(50_000);
    columns[2] = ColumnBuilder::collect(FieldType::String, [Value::String(&digits)]);
    let input = Records::new(1, columns);
    let run = |pattern| {
        results(
            &plan(&format!("length(regexp_replace(s, '{pattern}', 'x', 'g'))"))
                .unwrap()
                .0,
            &input,
        )
    };
    assert_eq!(run("[0-9]+@|[0-9]"), ["!"]);
    assert_eq!(run("[0-9]{10}"), ["5000"]);
}

#[test]
fn a_result_that_outgrows_its_batch_fails_no_single_row() {
    let input = records().take(&[0; 60_000]);
    let error = plan("rpad('a', 4000)")
        .unwrap()
        .0
        .apply(&input, 0)
        .err()
        .unwrap();
    assert!(error.contains("make batches smaller"), "{error}");
}

#[test]
fn random_expressions_never_panic_and_rows_do_not_affect_each_other() {
    const LEAVES: [&str; 14] = [
        "NULL",
        "0",
        "-1",
        "2",
        "9223372036854775807",
        "-9223372036854775808",
        "0.5",
        "1e300",
        "''",
        "'é%'",
        "'day'",
        "true",
        "INTERVAL '1 hour'",
        "'%Y'",
    ];
    const FORMS: [&str; 17] = [
        "(@ + @)",
        "(@ - @)",
        "(@ * @)",
        "(@ / @)",
        "(@ % @)",
        "(@ < @)",
        "(@ || @)",
        "(@ -> @)",
        "(@ OR @)",
        "(@ IN (@, @))",
        "(@ LIKE @)",
        "CASE WHEN @ THEN @ END",
        "CASE @ WHEN @ THEN @ ELSE @ END",
        "CAST(@ AS integer)",
        "CAST(@ AS decimal(5, 2))",
        "CAST(@ AS json)",
        "TRY_CAST(@ AS timestamp)",
    ];
    fn generate(random: &mut fastrand::Rng, depth: usize) -> String {
        let form = match random.usize(..if depth == 0 { 2 } else { 6 }) {
            0 => return FIELDS[random.usize(..FIELDS.len())].0.to_owned(),
            1 => return random.choice(LEAVES).unwrap().to_owned(),
            2 | 3 => random.choice(FORMS).unwrap().to_owned(),
            _ => {
                let name = random.choice(Vec::from_iter(functions::all())).unwrap().0;
                format!("{name}({})", vec!["@"; random.usize(1..4)].join(", "))
            }
        };
        let (first, rest) = form.split_once('@').unwrap();
        rest.split('@').fold(first.to_owned(), |text, it| {
            text + &generate(random, depth - 1) + it
        })
    }
    let (mut random, mut valid, input) = (fastrand::Rng::with_seed(18), 0, records());
    for _ in 0..10_000 {
        let text = generate(&mut random, 2);
        let Ok((projection, field)) = plan(&text) else {
            continue;
        };
        let alone = (0..3).flat_map(|row| results(&projection, &input.slice(row, 1)));
        assert_eq!(
            results(&projection, &input),
            Vec::from_iter(alone),
            "{text}"
        );
        let none = projection.apply(&input.slice(0, 0), 0).unwrap().records;
        assert_eq!(none.columns()[0].kind(), field.kind, "{text}");
        valid += 1;
    }
    assert!(valid > 2500, "{valid}");
}

#[test]
fn the_guide_lists_every_function() {
    let guide = include_str!("../../../docs/guide/expressions.md");
    let missing = functions::all()
        .map(|it| it.0)
        .filter(|it| !guide.contains(&format!("`{it}")));
    assert_eq!(Vec::from_iter(missing), [""; 0]);
}
