const RFC_3339 = /^(\d{4}-\d\d-\d\d)[Tt ](\d\d:\d\d:\d\d)(?:\.(\d+))?([Zz]|[+-]\d\d:\d\d)$/;

export class Timestamp {
  /** @param {bigint} micros */
  constructor(micros) {
    if (typeof micros !== "bigint") {
      throw new TypeError("a Timestamp takes microseconds as a bigint; see also `Timestamp.from`");
    }
    /** @readonly */
    this.micros = micros;
  }

  static now() {
    return Timestamp.from(new Date());
  }

  /** @param {Date | string} time */
  static from(time) {
    const micros = time instanceof Date ? microsOfDate(time) : microsOfText(time);
    if (micros === undefined) throw new RangeError("expected a valid Date or an RFC 3339 time");
    return new Timestamp(micros);
  }

  toDate() {
    return new Date(Number((this.micros - withinMillisecond(this.micros)) / 1000n));
  }

  toString() {
    const rest = withinMillisecond(this.micros);
    const text = this.toDate().toISOString();
    return rest === 0n ? text : `${text.slice(0, -1)}${String(rest).padStart(3, "0")}Z`;
  }

  toJSON() {
    return this.toString();
  }

  /** @param {string} hint */
  [Symbol.toPrimitive](hint) {
    return hint === "number" ? this.micros : this.toString();
  }
}

/** @param {Date} date */
export function microsOfDate(date) {
  const millis = date.getTime();
  return Number.isNaN(millis) ? undefined : BigInt(millis) * 1000n;
}

/** @param {string} text */
export function microsOfText(text) {
  const [, day, time, fraction = "", zone] = RFC_3339.exec(text) ?? [];
  // `Date` takes 30 February for a day in March.
  if (day === undefined || new Date(day).getUTCDate() !== Number(day.slice(8))) return undefined;
  const seconds = microsOfDate(new Date(`${day}T${time}${zone}`.toUpperCase()));
  return seconds === undefined ? undefined : seconds + BigInt(fraction.padEnd(6, "0").slice(0, 6));
}

/**
 * Never negative, so that times before 1970 round down too.
 * @param {bigint} micros
 */
function withinMillisecond(micros) {
  return ((micros % 1000n) + 1000n) % 1000n;
}
