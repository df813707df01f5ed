import assert from "node:assert/strict";
import { test } from "node:test";

import { redirected, requestOf, responseOf } from "../../../../guests/js/src/http.js";
import { Recorder, Retry, stop, Timestamp } from "../../../../guests/js/src/index.js";
import { authorsPlace } from "../../../../guests/js/src/runner/places.js";

test("a timestamp keeps its microseconds on both sides of 1970", () => {
  for (const text of ["1969-12-31T23:59:59.999999Z", "0099-03-01T00:00:00.000001Z"]) {
    assert.equal(String(Timestamp.from(text)), text);
  }
  assert.equal(new Timestamp(-1n).toDate().getTime(), -1);
  assert.equal(Timestamp.from("1970-01-01T01:00:00.5+01:00").micros, 500_000n);
  assert.ok(new Timestamp(-2n) < new Timestamp(1n));
});

test("a timestamp is not guessed", () => {
  for (const time of ["2023-02-29T00:00:00Z", "2024-01-01T00:00:00", "today", new Date(NaN)]) {
    assert.throws(() => Timestamp.from(time), RangeError);
  }
});

test("a redirect keeps credentials only within an origin, and a body only with its method", () => {
  const request = {
    method: "POST",
    url: new URL("http://127.0.0.1:8080/a"),
    headers: new Map(["authorization", "cookie", "content-type"].map((name) => [name, "x"])),
    body: new Uint8Array(1),
  };
  /** @type {(status: number, location: string) => unknown[]} */
  const follow = (status, location) => {
    const { method, headers, body } = redirected(request, status, location);
    return [method, body?.length, ...headers.keys()];
  };
  assert.deepEqual(follow(302, "/b"), ["GET", undefined, "authorization", "cookie"]);
  assert.deepEqual(follow(307, "http://127.0.0.1:8081/"), ["POST", 1, "content-type"]);
  assert.throws(() => follow(301, "file:///b"), /no http or https URL/);
});

test("a query is escaped and added", () => {
  const query = { b: "x&y z", c: [1n, true], d: null };
  const { url } = requestOf("GET", "http://a.test?a=1", { query });
  assert.equal(url.href, "http://a.test/?a=1&b=x%26y%20z&c=1&c=true");
});

test("no option of a request is lost in silence", () => {
  const headers = new Map([["Authorization", "x"]]);
  assert.equal(requestOf("GET", "http://a.test", { headers }).headers.get("authorization"), "x");
  for (const options of ["text", new Uint8Array(1), { data: 1 }]) {
    // @ts-expect-error These are the mistakes of an author without types.
    assert.throws(() => requestOf("POST", "http://a.test", options), /`body`/);
  }
});

test("a response finds a header in any case, and does not guess its text", () => {
  const body = Uint8Array.of(0xe9);
  const response = responseOf({ status: 200, headers: [["X-A", Uint8Array.of(0x31)]], body });
  assert.equal(response.header("x-A"), "1");
  assert.throws(() => response.text(), /not UTF-8/);
});

test("a stack leads to the innermost place that the author wrote", () => {
  const stack = "a@weir-bundle.js:5:1\nb@weir-bundle.js:9:20\nc@weir-bundle.js:9:3";
  const place = authorsPlace(stack, {
    9: [
      [3, "src/index.ts:1"],
      [15, "src/index.ts:2"],
    ],
  });
  assert.equal(place, "src/index.ts:2");
});

test("a recorder takes back the records of a failed row", () => {
  const out = new Recorder();
  out.emit(0, [{ n: 0 }, null]);
  out.emit(1, { n: 1 });
  out.retry(1, "not yet");
  out.aggregate(stop("enough", { n: 2 }));
  assert.deepEqual(out.records, [{ n: 0 }, { n: 2 }]);
  assert.deepEqual(out.refused, new Map([[1, new Retry("not yet")]]));
  assert.equal(out.stopped, "enough");
});
