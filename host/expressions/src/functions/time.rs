//! Functions of times. Their last, optional argument is a time zone, and the default is UTC.

use arrow_array::Int64Array;
use jiff::{
    SignedDuration, Timestamp as Instant, ToSpan,
    civil::{DateTime, Time, date},
    fmt::strtime::BrokenDownTime,
    tz::{AmbiguousOffset, Offset, TimeZone},
};
use weir_core::{
    EPOCH,
    records::{Column, Value, timestamp::from_civil},
};
use weir_manifest::suggest;

use super::{Arguments, Function};
use crate::{
    error::Result,
    kernel::{Call, OUT_OF_RANGE, RowResult, by_row, give},
    tree::{Expr, Node},
    types::Type::{Decimal, Integer, Interval, Number, String as Text, Timestamp},
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("current_date", |it| start_of_day(now(it)?)),
    ("current_timestamp", now),
    ("date_part", part),
    ("date_trunc", truncate),
    ("now", now),
    ("to_char", format),
    ("to_timestamp", |it| {
        if it.list.len() > 1 {
            parse(it)
        } else {
            from_count(it, 6)
        }
    }),
    ("to_timestamp_millis", |it| from_count(it, 3)),
];

type Part = fn(DateTime) -> i16;

const PARTS: [(&str, Part); 10] = [
    ("year", DateTime::year),
    ("quarter", |it| (i16::from(it.month()) + 2) / 3),
    ("month", |it| it.month().into()),
    ("week", |it| it.iso_week_date().week().into()),
    ("day", |it| it.day().into()),
    ("doy", DateTime::day_of_year),
    ("dow", |it| it.weekday().to_sunday_zero_offset().into()),
    ("isodow", |it| it.weekday().to_monday_one_offset().into()),
    ("hour", |it| it.hour().into()),
    ("minute", |it| it.minute().into()),
];

type Start = fn(DateTime) -> Option<DateTime>;

const STARTS: [(&str, Start); 8] = [
    ("year", |it| Some(it.first_of_year().start_of_day())),
    ("quarter", |it| {
        Some(date(it.year(), (it.month() - 1) / 3 * 3 + 1, 1).into())
    }),
    ("month", |it| Some(it.first_of_month().start_of_day())),
    ("week", |it| {
        it.start_of_day()
            .checked_sub(it.weekday().to_monday_zero_offset().days())
            .ok()
    }),
    ("day", |it| Some(it.start_of_day())),
    ("hour", |it| Some(it.date().at(it.hour(), 0, 0, 0))),
    ("minute", |it| {
        Some(it.date().at(it.hour(), it.minute(), 0, 0))
    }),
    ("second", |it| {
        Some(it.date().at(it.hour(), it.minute(), it.second(), 0))
    }),
];

fn now(mut arguments: Arguments<'_>) -> Result<Expr> {
    let kernel =
        |call: &mut Call<'_>| Column::timestamps(Int64Array::from(vec![call.now; call.rows]));
    let node = Node::Call(Box::new(kernel), arguments.any(0..=0)?);
    Ok(Expr::new(arguments.name, Timestamp, node))
}

pub(crate) fn start_of_day(time: Expr) -> Result<Expr> {
    const DAY: i64 = 86_400_000_000;
    by_row("date", Timestamp, vec![time], |row, out| {
        let start = row.integer(0).div_euclid(DAY).checked_mul(DAY);
        give(out, Value::Timestamp(start.ok_or(OUT_OF_RANGE)?))
    })
}

fn part(mut arguments: Arguments<'_>) -> Result<Expr> {
    let is_interval = arguments.list.get(1).is_some_and(|it| it.kind == Interval);
    let kind = if is_interval { Interval } else { Timestamp };
    let (operands, name) = (arguments.typed(&[Text, kind, Text], 1)?, arguments.name);
    let (unit, zone) = (
        operands[0].setting("a unit")?.to_lowercase(),
        zone(operands.get(2))?,
    );
    let seconds = |micros: i64| Value::Number(micros as f64 / 1e6);
    match (&*unit, PARTS.iter().find(|it| it.0 == unit)) {
        ("epoch", _) => by_row(name, Number, operands, move |row, out| {
            give(out, seconds(row.integer(1)))
        }),
        _ if is_interval => Err(operands[0].mistake("an interval has no such part", "use `epoch`")),
        ("second", _) => by_row(name, Number, operands, move |row, out| {
            let (time, _) = local(row.integer(1), &zone)?;
            give(
                out,
                seconds(
                    i64::from(time.second()) * 1_000_000
                        + i64::from(time.subsec_nanosecond()) / 1000,
                ),
            )
        }),
        (_, Some(&(_, part))) => by_row(name, Integer, operands, move |row, out| {
            give(
                out,
                Value::Integer(part(local(row.integer(1), &zone)?.0).into()),
            )
        }),
        (_, None) => {
            let known = PARTS.iter().map(|it| it.0).chain(["second", "epoch"]);
            Err(operands[0].mistake("a time has no such part", suggest(&unit, known)))
        }
    }
}

fn truncate(mut arguments: Arguments<'_>) -> Result<Expr> {
    let operands = arguments.typed(&[Text, Timestamp, Text], 1)?;
    let (unit, zone) = (
        operands[0].setting("a unit")?.to_lowercase(),
        zone(operands.get(2))?,
    );
    let Some(&(unit, start)) = STARTS.iter().find(|it| it.0 == unit) else {
        let fix = suggest(&unit, STARTS.map(|it| it.0));
        return Err(operands[0].mistake("this is not a unit of time", fix));
    };
    // An hour that the clocks repeat has two starts, and each time keeps to its own.
    let keeps_offset = matches!(unit, "hour" | "minute" | "second");
    by_row(arguments.name, Timestamp, operands, move |row, out| {
        let (time, own) = local(row.integer(1), &zone)?;
        let start = start(time).ok_or(OUT_OF_RANGE)?;
        let offset = match zone.to_ambiguous_timestamp(start).offset() {
            _ if keeps_offset => own,
            AmbiguousOffset::Unambiguous { offset } => offset,
            AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. } => before,
        };
        give(out, Value::Timestamp(from_civil(start, offset)))
    })
}

fn format(mut arguments: Arguments<'_>) -> Result<Expr> {
    let operands = arguments.typed(&[Timestamp, Text, Text], 1)?;
    let (pattern, zone) = (pattern(&operands[1])?, zone(operands.get(2))?);
    by_row(arguments.name, Text, operands, move |row, out| {
        let (time, offset) = local(row.integer(0), &zone)?;
        give(
            out,
            Value::String(&write(time, offset, &pattern).ok_or(OUT_OF_RANGE)?),
        )
    })
}

fn parse(mut arguments: Arguments<'_>) -> Result<Expr> {
    let operands = arguments.typed(&[Text; 3], 1)?;
    let (pattern, zone) = (pattern(&operands[1])?, zone(operands.get(2))?);
    by_row(arguments.name, Timestamp, operands, move |row, out| {
        let parsed = BrokenDownTime::parse(&pattern, row.text(0).trim()).ok();
        let found = parsed.and_then(|it| {
            let time = if it.hour().is_some() {
                it.to_time().ok()?
            } else {
                Time::midnight()
            };
            Some((it.to_date().ok()?.to_datetime(time), it.offset()))
        });
        let (time, offset) = found.ok_or("is given text that does not fit its pattern")?;
        let offset = match (offset, zone.to_ambiguous_timestamp(time).offset()) {
            (Some(offset), _) | (None, AmbiguousOffset::Unambiguous { offset }) => offset,
            _ => return Err("is given a time at which the clocks change, without its offset"),
        };
        give(out, Value::Timestamp(from_civil(time, offset)))
    })
}

/// The argument counts units of 10 to the power of `digits` microseconds since 1970.
fn from_count(mut arguments: Arguments<'_>, digits: usize) -> Result<Expr> {
    let is_float = arguments.list.first().is_some_and(|it| it.kind == Number);
    let operands = arguments.typed(&[if is_float { Number } else { Decimal }], 0)?;
    by_row(arguments.name, Timestamp, operands, move |row, out| {
        // Shifting the digits rounds nothing, unlike a product of floats.
        let text = if is_float {
            &format!("{:.digits$}", row.number(0))
        } else {
            row.text(0)
        };
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let micros = format!("{whole}{fraction:0<digits$.digits$}").parse().ok();
        let micros = micros.filter(|&it| local(it, &TimeZone::UTC).is_ok());
        give(
            out,
            Value::Timestamp(micros.ok_or("gives a year beyond 9999; check the unit")?),
        )
    })
}

fn zone(argument: Option<&Expr>) -> Result<TimeZone> {
    argument.map_or(Ok(TimeZone::UTC), |argument| {
        TimeZone::get(argument.setting("a time zone")?)
            .map_err(|_| argument.mistake("unknown time zone", "use a name such as `Europe/Oslo`"))
    })
}

fn pattern(argument: &Expr) -> Result<String> {
    let pattern = argument.setting("a pattern")?;
    let is_valid = pattern.contains('%') && write(EPOCH, Offset::UTC, pattern).is_some();
    is_valid.then(|| pattern.to_owned()).ok_or_else(|| {
        argument.mistake(
            "this is not a pattern of a time",
            "write it as in '%Y-%m-%d %H:%M:%S'",
        )
    })
}

fn write(time: DateTime, offset: Offset, pattern: &str) -> Option<String> {
    let mut parts = BrokenDownTime::from(time);
    parts.set_offset(Some(offset));
    parts.to_string(pattern).ok()
}

/// What the clocks of `zone` show.
fn local(micros: i64, zone: &TimeZone) -> RowResult<(DateTime, Offset)> {
    let nearest = if micros < 0 {
        Instant::MIN
    } else {
        Instant::MAX
    };
    let offset = zone.to_offset(Instant::from_microsecond(micros).unwrap_or(nearest));
    let since_epoch =
        SignedDuration::from_micros(micros) + SignedDuration::from_secs(offset.seconds().into());
    Ok((
        EPOCH.checked_add(since_epoch).or(Err(OUT_OF_RANGE))?,
        offset,
    ))
}
