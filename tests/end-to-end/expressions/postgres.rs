//! Expressions give what PostgreSQL gives, and fail on the rows on which it fails.

use serde_json::Value;
use weir_tests::servers::postgres::Database;

use crate::project;

const TABLE: &str = r#"
    CREATE TABLE t (id bigint PRIMARY KEY, i bigint, k int, x float8, d numeric, s text COLLATE "C", b boolean, at timestamptz, j jsonb);
    INSERT INTO t VALUES
        (1, 7, 2, 2.25, 19.90, 'plant-1', true, '2025-10-26 00:30:15.25Z', '{"a": {"b": [1, "x"]}}'),
        (2, -7, -2, -0.75, -0.005, '  a_b%c ', false, '2025-10-26 01:30:00Z', '[3, 4]'),
        (3, 0, 0, 0, 0, '', true, '1969-12-31 23:59:59.5Z', '"text"'),
        (4, 9223372036854775807, 3, 1e308, 123456789012345678901234567890.5, E'aé\nb-c-d', false, '2024-02-29 12:00:00Z', '{"a": 1.5}'),
        (5, -9223372036854775808, -1, 'NaN', 2.5, '12', NULL, '2023-01-01 00:00:00Z', '{}'),
        (6, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
        (7, 3, NULL, 'Infinity', 100, 'PLANT-22', true, '2025-03-30 01:00:00Z', '[]');
    CREATE FUNCTION attempt(expression text, wanted bigint) RETURNS text SET timezone = 'UTC' SET extra_float_digits = 1 AS $$
    DECLARE result text;
    BEGIN
        EXECUTE format('SELECT to_jsonb(%s)::text FROM t WHERE id = %s', expression, wanted) INTO result;
        RETURN coalesce(result, 'null');
    EXCEPTION WHEN data_exception THEN RETURN '"failed"';
    END $$ LANGUAGE plpgsql"#;

const EXPRESSIONS: &str = r"
    i + k; i - k; i * k; i / k; i % k; -i; abs(i); 1 + 2 * 3 - i / 2; mod(i, 4)
    x + i; x * 10; x / k; -x; abs(x); ceil(x); floor(x); trunc(x); sqrt(x); ln(x); power(x, 2); x * 1.8 + 32
    d + i; d - 0.001; d * d; round(d / k, 10); d % 2; round(d, 2); round(d, -1); trunc(d, 1); ceil(d); floor(d); abs(d); i * 0.1; d + x
    i = k; i < x; d >= i; d > -0.01; x = x; x > 1e300; s < 'b'; b > false; at > '2025-01-01'; i <> 7; at - INTERVAL '1 day' < '2025-10-25 01:00'
    i BETWEEN k AND 7; i NOT BETWEEN 4 AND k; i IN (0, 7, k); i NOT IN (3, NULL); s IN ('12', ''); d IN (19.9, 100); i IS DISTINCT FROM k
    b AND i > 0; b OR k > 0; NOT b; b IS NOT TRUE; b IS FALSE; s IS NOT NULL; NOT i = 7 OR b AND k = 2
    CASE WHEN i > 0 THEN 'up' WHEN i < 0 THEN 'down' END; CASE k WHEN 2 THEN d WHEN i THEN 1 ELSE 0.5 END; coalesce(k, i, -1); nullif(k, 2); greatest(i, k); least(s, 'b')
    x::bigint; d::bigint; nullif(s, '')::bigint; i::text; d::text; b::int; k::boolean; i::float8; d::float8; d::numeric(4, 2); (at::date)::timestamptz
    s || '-' || i; concat(s, k); concat_ws('/', s, k, d); length(s); octet_length(s); lower(s); upper(left(s, 1)); trim(s); ltrim(s, 'lp '); trim(trailing '2' from s)
    left(s, k); right(s, k); substr(s, k); substr(s, k, 3); substr(s, 2, k); substring(s from 2 for 3); lpad(s, 9, 'xy'); rpad(s, k); replace(s, '-', '--'); split_part(s, '-', k); strpos(s, 'b'); position('-' in s); starts_with(s, 'pl')
    s LIKE 'plant-%'; s LIKE '%d'; s LIKE '%a%'; s LIKE '12'; s LIKE '%'; s LIKE 'a__b%'; s LIKE '%\_%\%%'; s NOT LIKE '%!%%' ESCAPE '!'; s ILIKE 'plant-_%'
    s ~ '^[a-z]+-\d$'; s ~* 'plant'; s !~ 'é.b'; regexp_like(s, 'ANT', 'i'); regexp_replace(s, '(\w)-', '[\1\&]'); regexp_replace(s, '-', '$1', 'g')
    at + INTERVAL '90 minutes'; at - INTERVAL '2' HOUR * k; extract(epoch FROM at - TIMESTAMP '2024-01-01 00:00:00'); to_timestamp(k * 1000.5)
    extract(year FROM at); extract(quarter FROM at); extract(month FROM at); extract(week FROM at); extract(day FROM at); extract(doy FROM at); extract(dow FROM at); extract(isodow FROM at); date_part('hour', at); extract(minute FROM at); extract(second FROM at); extract(epoch FROM at)
    date_trunc('year', at); date_trunc('quarter', at); date_trunc('month', at); date_trunc('week', at); date_trunc('minute', at); date_trunc('second', at); date_trunc('day', at, 'Europe/Oslo'); date_trunc('hour', at, 'Europe/Oslo'); date_trunc('hour', at, 'Asia/Kolkata')
    j -> 'a'; j -> 'a' -> 'b' ->> 1; j -> 'a' -> 'b' -> -2; json_build_object('i', k, 's', s); json_build_array(b, d); to_json(s)";

/// Without the differences in how the two write a time and a number.
fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.replace("+00:00", "Z").replace("Infinity", "inf"),
        Value::Number(number) => (number.as_f64().unwrap() + 0.0).to_string(),
        _ => value.to_string(),
    }
}

#[test]
fn expressions_agree_with_postgresql() {
    let database = Database::with(TABLE);
    let (session, mut differences) = (database.session(), Vec::new());
    for expression in EXPRESSIONS.trim().split([';', '\n']).map(str::trim) {
        let step = project(&format!(
            "[source]\n{}\ntable = 't'\n[errors]\nthen = 'skip'
            [[downstream]]\ntype = 'file'\npath = '-'\nselect = {{ id = 'id', v = ''' {expression} ''' }}",
            database.keys()
        ));
        let mut found = vec!["failed".to_owned(); 7];
        for line in step.run().exits(0).stdout.lines() {
            let row: Value = line.parse().unwrap();
            found[row["id"].as_u64().unwrap() as usize - 1] = plain(&row["v"]);
        }
        let expected = session.run(&format!(
            "SELECT attempt($e${expression}$e$, id) FROM t ORDER BY id"
        ));
        let expected = Vec::from_iter(expected.iter().map(|it| plain(&it.parse().unwrap())));
        if found != expected {
            differences.push(format!("{expression}: {found:?}, and not {expected:?}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
