//! From PostgreSQL to `discard`: Weir, and a bare loop that only reads the rows.

use std::{hint::black_box, time::SystemTime};

use futures::TryStreamExt;
use weir_tests::{
    Project, block_on,
    servers::postgres::{Database, Session},
};

use crate::{
    measure::{Usage, met_or_missed, until_exit},
    rounds::run_rounds,
    setup::{WEIR, prepare},
};

const ROWS: usize = 10_000_000;

/// Weir's default page size.
const PAGE_ROWS: usize = 100_000;

/// The largest factor by which ten times the rows may raise the peak memory.
const MAX_MEMORY_GROWTH: f64 = 1.1;

fn create_table(rows: usize) -> String {
    format!(
        "CREATE UNLOGGED TABLE rows_{rows} AS SELECT id::int8, 'sensor-' || id % 977 AS sensor,
            (id % 5000 / 100.0)::float8 AS celsius, now() + id * interval '1 ms' AS at,
            'routine reading, no operator action needed' AS note
         FROM generate_series(1, {rows}) id;
         ALTER TABLE rows_{rows} ADD PRIMARY KEY (id);"
    )
}

/// Streams and borrows the rows. Unless `mode` is "paged", they come from one unordered statement.
pub fn bare(port: &str, database: &str, rows: &str, mode: &str) {
    let Session(client) = Session::open(port.parse().unwrap(), database);
    let read = |rest: &str| {
        block_on(async {
            let select = format!("SELECT * FROM rows_{rows} {rest}");
            let stream = client.query_raw(&select, [0; 0]).await.unwrap();
            let counted = stream.try_fold(0, async |count, row| {
                let values: (i64, &str, f64, SystemTime, &str) =
                    (row.get(0), row.get(1), row.get(2), row.get(3), row.get(4));
                black_box(values);
                Ok(count + 1)
            });
            counted.await.unwrap()
        })
    };
    let page = |after| read(&format!("WHERE id > {after} ORDER BY id LIMIT {PAGE_ROWS}"));
    let count: usize = match mode {
        "paged" => (0..ROWS).step_by(PAGE_ROWS).map(page).sum(),
        _ => read(""),
    };
    assert_eq!(count.to_string(), rows);
}

pub fn throughput() {
    let database = Database::with(&(create_table(ROWS / 10) + &create_table(ROWS)));
    database.run("VACUUM (FREEZE, ANALYZE)");
    let project = Project::new(WEIR, "");
    let bare = |mode| {
        let (port, rows) = (database.port.to_string(), ROWS.to_string());
        let running = project.program(
            &std::env::current_exe().unwrap(),
            &["bare", "postgres", &port, &database.name, &rows, mode],
        );
        let usage = until_exit(&running.process, ROWS);
        running.finish().exits(0);
        usage
    };
    let weir = |rows: usize, mode: &str| -> Usage {
        // The same work as the bare loop's: no TLS, no order unless paged, and no wait for late rows.
        let reads = match mode {
            "paged" => format!("table = 'rows_{rows}'\ncursor = 'id'\nlate = '0s'"),
            _ => format!("query = 'SELECT * FROM rows_{rows}'"),
        };
        let url = database.url_at(database.port);
        let source = format!("type = 'postgres'\nurl = '{url}?sslmode=disable'\n{reads}");
        prepare(&project, &source, "probe", "type = 'discard'", "");
        let state = format!("state-{}", fastrand::u64(..));
        let running = project.weir(&["run", "step.toml", "--state", &state]);
        let usage = until_exit(&running.process, rows);
        running
            .finish()
            .exits(0)
            .says(&format!("read {rows}, emitted {rows},"));
        usage
    };
    let [bare, bare_paged, whole, paged, tenth] = run_rounds(
        &format!("PostgreSQL to discard, {ROWS} rows, a copying child"),
        [
            ("bare tokio-postgres loop", &|| bare("whole")),
            ("bare loop, paged", &|| bare("paged")),
            ("Weir, one statement", &|| weir(ROWS, "whole")),
            ("Weir, paged with a checkpoint", &|| weir(ROWS, "paged")),
            ("the same, a tenth", &|| weir(ROWS / 10, "paged")),
        ],
    );
    whole.compare_with_target(0.7, &bare);
    paged.compare_with_target(0.7, &bare);
    paged.compare_with_target(0.9, &bare_paged);
    let growth = paged.peak_mebibytes()[1] / tenth.peak_mebibytes()[1];
    println!(
        "  peak memory, all / a tenth: {growth:.2}; target {MAX_MEMORY_GROWTH} or less: {}",
        met_or_missed(growth <= MAX_MEMORY_GROWTH)
    );
}
