"""What the client sends, which the shared cases cannot see."""

import unittest
from dataclasses import dataclass
from decimal import Decimal
from unittest import mock

from weir import http


@dataclass
class Price:
    amount: Decimal


def moved(status, location):
    return http.Response(status, headers=[("Location", location)])


class Requests(unittest.TestCase):
    def answer(self, *responses):
        """Gives the list that will hold each request's method, URL, headers and body."""
        sent, pending = [], iter(responses)

        def exchange(method, url, headers, body):
            sent.append((method, url.geturl(), dict(headers), body))
            return next(pending)

        self.enterContext(mock.patch.object(http, "_exchange", exchange))
        return sent

    def test_credentials_stay_with_their_origin(self):
        hops = ["http://A.test:80/b", "https://a.test/", "http://a.test/"]
        sent = self.answer(*(moved(302, it) for it in hops), http.Response(200))
        headers = {"Authorization": "x", "Cookie": "y", "Accept": "z"}
        http.get("http://a.test", headers=headers)
        everything = ["authorization", "cookie", "accept"]
        self.assertEqual(
            [list(it[2]) for it in sent],
            [everything, everything, ["accept"], ["accept"]],
        )

    def test_see_other_drops_the_body_and_its_headers(self):
        sent = self.answer(moved(303, "/done"), http.Response(200))
        http.post("http://a.test/å b?q=%20 #part", json={"a": "å"})
        headers = {"content-type": "application/json", "content-length": "10"}
        url = "http://a.test/%C3%A5%20b?q=%20%20"
        self.assertEqual(sent[0], ("POST", url, headers, '{"a":"å"}'.encode()))
        self.assertEqual(sent[1], ("GET", "http://a.test/done", {}, b""))

    def test_a_query_is_escaped_and_added(self):
        sent = self.answer(http.Response(204))
        self.assertTrue(http.get("http://a.test?a=1", query={"b": "x&y z", "c": 2}).ok)
        self.assertEqual(sent[0][1], "http://a.test/?a=1&b=x%26y%20z&c=2")

    def test_a_query_leaves_out_none_and_repeats_a_list(self):
        sent = self.answer(http.Response(204))
        http.get("http://a.test", query={"a": None, "b": True, "c": [1, 2]}, headers={"n": 5})
        self.assertEqual(sent[0][1:3], ("http://a.test/?b=true&c=1&c=2", {"n": "5"}))

    def test_documents_are_written_and_read_as_json_fields_are(self):
        sent = self.answer(http.Response(200, b'{"amount":2.50}'))
        response = http.post("http://a.test", json=Price(Decimal("1.50")))
        self.assertEqual(sent[0][3], b'{"amount":"1.50"}')
        self.assertEqual(response.json(), {"amount": 2.5})
        self.assertEqual(str(response.json(Price).amount), "2.50")
        with self.assertRaisesRegex(ValueError, "expected an array"):
            response.json(list[Price])

    def test_the_eleventh_redirect_is_an_error(self):
        sent = self.answer(*[moved(307, "/")] * 20)
        with self.assertRaisesRegex(ValueError, "more than 10 times"):
            http.get("http://a.test")
        self.assertEqual(len(sent), 11)

    def test_a_bad_url_is_never_sent(self):
        sent = self.answer()
        for url in ("a.test/b", "ftp://a.test", "http://", "http://me:word@a.test"):
            with self.subTest(url), self.assertRaises(ValueError):
                http.get(url)
        self.assertEqual(sent, [])
